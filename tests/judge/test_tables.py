import csv
import io
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import replication
from replication import ReplicationError, bundled
from replication.judge import delimited, table_files
from replication.judge.table_files import read_table
from tests.tables import HEADLINE, estimates, feature_table, verdicts, write_table

TABLE = feature_table(n=120)
CLEAN = TABLE.to_csv(index=False)
HEADER, *ROWS = CLEAN.splitlines()
TWICE = pd.concat([TABLE, TABLE], ignore_index=True).rename(columns={"feature": "latent"})
LISTS = pd.Series([[1, 2]] * len(TABLE), dtype=pd.ArrowDtype(pa.list_(pa.int64())))


def with_cell(line, column, text):
    rows = [row.split(",") for row in CLEAN.splitlines()]
    rows[line - 1][list(TABLE).index(column)] = text
    return "\n".join(map(",".join, rows))


def with_notes(separator, notes, first=False):
    """The table with a column of raw text, given by line, and another column after it."""
    lines = []
    for line, row in enumerate(CLEAN.splitlines(), start=1):
        note = notes.get(line, "word")
        cells = [note, *row.split(",")] if first else [*row.split(","), note]
        lines.append(separator.join([*cells, "last"]))
    return "\n".join(lines)


def saved_by_numpy(frame, separator):
    text = io.StringIO()
    np.savetxt(text, frame.to_numpy(), delimiter=separator, header=separator.join(frame))
    return text.getvalue()


SAVED = {
    "numpy with commas": saved_by_numpy(TABLE, ","),
    "numpy with spaces": saved_by_numpy(TABLE, " "),
    "R without row names": TABLE.to_csv(index=False, sep=" ", quoting=csv.QUOTE_NONNUMERIC),
    "quoted line breaks": TABLE.assign(note='1, 2, "a",\n3, b, c, d, e\n').to_csv(index=False),
    "quotes within cells": with_notes("\t", {5: 'a"', 9: '5" nail', 11: '"So" it is', 12: '""""'}),
    "semicolons": TABLE.to_csv(index=False, sep=";"),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "header case and spaces": "\n".join(
        [" Feature ,CROWDING, frequency,Act Mag ,Collateral", *ROWS]
    ),
    "empty rows": "\n".join(["", ",,,,", HEADER, "", *ROWS[:9], ",,,,", "  ", *ROWS[9:], "", ""]),
    "pandas index": TABLE.to_csv(),
    "quoted": TABLE.to_csv(index=False, quoting=1),
    "spaces after commas": CLEAN.replace(",", ", "),
    "other columns": TABLE.assign(note="a, b; c", gaps=np.nan).to_csv(index=False),
}


def assert_is_the_table(table):
    for name in TABLE:
        assert table.numbers(name).tolist() == TABLE[name].tolist()


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_gives_the_same_numbers(form, tmp_path):
    (tmp_path / "t.csv").write_bytes(SAVED[form].encode())
    assert_is_the_table(read_table(tmp_path / "t.csv"))


@pytest.mark.parametrize(
    "frame",
    [
        TABLE,
        TABLE.convert_dtypes(),
        TABLE.astype(str),
        TABLE.assign(top_tokens=LISTS, label="a"),
        TABLE.drop(columns="feature").rename_axis("feature"),
        TABLE.astype({"feature": float}).set_index("feature"),
    ],
)
def test_parquet_gives_the_same_numbers(frame, tmp_path):
    frame.to_parquet(tmp_path / "t.parquet")
    assert_is_the_table(read_table(tmp_path / "t.parquet"))


BAD = {
    "line 7, column 'crowding': the cell is empty": with_cell(7, "crowding", ""),
    "line 8, column 'collateral': 'NaN' is not": with_cell(8, "collateral", "NaN"),
    "line 9, column 'frequency': '-inf' is not": with_cell(9, "frequency", "-inf"),
    "line 11, column 'act_mag': 'n/a' is not": "\n" + with_cell(10, "act_mag", "n/a"),
    "line 5, column 'feature': id 0 repeats that of line 2": with_cell(5, "feature", "0.0"),
    "line 122, column 'feature': 'Total' is not": CLEAN + "Total,1,1,1,1",
    "line 122: the header has 5 cells and this row has 4": CLEAN + "999,1,1,1",
    "line 6: the header has 6 cells and this row has 5": with_notes(",", {})
    .replace(f"{ROWS[4]},word", ROWS[4].partition(",")[2] + ",word")
    .replace(",last", ""),
    "line 6, column 'feature': the cell is empty": with_cell(6, "feature", " "),
    "line 122, column 'feature': id 0 repeats": saved_by_numpy(pd.concat([TABLE, TABLE]), ","),
    "line 122 repeats line 2; .* named 'feature'": TWICE.to_csv(index=False),
    "line 122 repeats line 2": TWICE.to_csv(),
    "line 2: .*row.names = FALSE": TABLE.to_csv(sep="\t").removeprefix("\t"),
    "line 2: .* has 6; .*row.names": TABLE.to_csv(sep=" ", quoting=1).removeprefix('"" '),
    "line 2: a stray quote": 'crowding,collateral,note\n1,2,"a\n3,,b\n',
    "decimal comma": TABLE.to_csv(index=False, sep=";", decimal=","),
    "no title above it": f"My results\n{CLEAN}",
    "no column 'crowding'.*no title above it": f"My results,,,,\n{CLEAN}",
    "did you mean 'collateral_raw'.*--column collateral=": CLEAN.replace(
        "collateral", "collateral_raw"
    ),
    "two columns are named 'crowding'": CLEAN.replace("act_mag", "Crowding"),
    "line 9: a stray quote": with_notes("\t", {9: '"', 70: '"'}),
    "line 10: a stray quote": with_notes(",", {10: '"', 11: '"'}),
    "line 11: a stray quote": with_notes("\t", {11: '"Hello'}),
    "line 12: a stray quote": with_notes("\t", {12: '"', 13: '"'}, first=True),
    "line 13: a stray quote": with_notes("\t", {13: '"\t"'}).replace('"\tlast', '"'),
    "line 16: a stray quote": "\n\n" + with_notes(";", {3: '"a\nb"', 13: '"', 99: 'x"'}),
    "line 121: a stray quote": CLEAN.removesuffix("\n").replace(f"\n{ROWS[-1]}", f'\n"{ROWS[-1]}'),
    "line 14: a cell is longer than the limit of 131,072 characters, or a stray quote": with_notes(
        "\t", {14: '"', 20: "x" * 200_000, 30: '"'}
    ),
    "line 4, column 'crowding'": 'crowding,collateral,note\n1,2,"a\nb"\nx,2,c',
    "this is JSON": TABLE.to_json(),
    "this is JSON, and": TABLE.to_json(orient="records", indent=2),
    "this is JSON, and a table": TABLE.to_json(orient="records", lines=True),
    "no rows": HEADER,
    "has no rows": "",
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_table_is_never_read_in_silence(cause, tmp_path, cli):
    (tmp_path / "t.csv").write_text(BAD[cause])
    assert re.search(rf"t\.csv.*{cause}", cli("check", "t.csv").refusal())


def test_a_gap_in_parquet_is_named_by_its_row(tmp_path):
    TABLE.assign(crowding=TABLE["crowding"].where(TABLE.index != 4)).to_parquet(
        tmp_path / "t.parquet"
    )
    with pytest.raises(ReplicationError, match="row 5, column 'crowding'"):
        read_table(tmp_path / "t.parquet").numbers("crowding")


@pytest.mark.parametrize("frame", [TABLE, TABLE.set_index("feature"), TABLE.convert_dtypes()])
def test_a_dataframe_is_judged_as_its_file_is_and_left_as_it_was(frame, tmp_path):
    frame = frame.rename(columns={"collateral": "Raw Count"})
    before = frame.copy()
    assessment = replication.check(frame, columns={"collateral": "raw count"})
    assert estimates(assessment) == estimates(replication.check(write_table(tmp_path, n=120)))
    assert frame.equals(before)
    assert_is_the_table(assessment.evidence.table)


def test_a_gap_in_a_dataframe_is_named_by_its_row():
    with pytest.raises(ReplicationError, match="<DataFrame>: row 5, column 'crowding'"):
        replication.check(TABLE.assign(crowding=TABLE["crowding"].where(TABLE.index != 4)))


def test_other_files_are_refused(tmp_path, cli, monkeypatch):
    (tmp_path / "wide.csv").write_text(CLEAN, encoding="utf-16")
    (tmp_path / "text.parquet").write_text(CLEAN)
    assert "not UTF-8" in cli("check", "wide.csv").refusal()
    assert "text.parquet" in cli("check", "text.parquet").refusal()
    assert "no such run folder or table" in cli("check", "absent.csv").refusal()
    assert "not a run folder" in cli("check", ".").refusal()
    monkeypatch.setattr(table_files, "LARGEST_FILE_MB", 0)
    assert "larger than the limit" in cli("check", "wide.csv").refusal()


def test_a_renamed_column_takes_the_place_of_one_with_our_name(tmp_path):
    TABLE.assign(**{"Raw Count": TABLE["collateral"], "collateral": 0}).to_csv(tmp_path / "t.csv")
    assert_is_the_table(read_table(tmp_path / "t.csv", {"collateral": "raw count"}))


@pytest.mark.parametrize("note", ["two\nlines", "a, b, c, d, e, f, g", 'said "so"'])
def test_a_properly_quoted_note_is_no_stray_quote(note, tmp_path):
    TABLE.assign(note=note).to_csv(tmp_path / "t.csv", index=False)
    assert_is_the_table(read_table(tmp_path / "t.csv"))


def test_a_long_file_keeps_its_rows_and_their_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "CELLS_IN_A_PART", 30)
    (tmp_path / "t.csv").write_text(CLEAN)
    table = read_table(tmp_path / "t.csv")
    assert_is_the_table(table)
    assert table.cells.index.tolist() == list(range(2, 122))


@pytest.mark.parametrize(
    ("written", "ids"),
    [
        (["1_10", "11_0", "110_"], None),
        (["1.1", "1.10", "1.100"], None),
        (["12e3", "120e2", "nan"], None),
        (["9007199254740992", "9007199254740993"], None),
        (["12.0", " 13 ", "1e+05", "007", '"1,234"'], ["12", "13", "100000", "7", "1234"]),
    ],
)
def test_ids_are_text_but_for_how_a_whole_number_is_written(written, ids, tmp_path):
    (tmp_path / "t.csv").write_text("feature,x\n" + "".join(f"{id_},1\n" for id_ in written))
    assert read_table(tmp_path / "t.csv").ids().tolist() == (ids or written)


def test_a_pool_matches_an_id_however_it_is_stored(tmp_path):
    (tmp_path / "numpy.csv").write_text(saved_by_numpy(TABLE[:100], ","))
    samples = [tmp_path / "numpy.csv", TABLE[10:], TABLE.astype({"feature": float})[5:110]]
    assert_is_the_table(replication.check(samples, pool=True).evidence.table)


@pytest.mark.parametrize("notes", ["text", LISTS, [[1, 2]] * len(TABLE)])
def test_a_frame_without_ids_is_refused_only_if_a_row_repeats(notes):
    frame = TABLE.drop(columns="feature").assign(notes=notes)
    assert estimates(replication.check(frame)) == estimates(replication.check(TABLE))
    with pytest.raises(ReplicationError, match="row 121 repeats row 8"):
        replication.check(pd.concat([frame, frame[7:8]]))


def test_features_that_tie_in_every_column_are_told_apart_by_their_ids():
    tied = TWICE.assign(feature=range(len(TWICE)))
    assert replication.check(tied).results[0].estimate.n == 240


@pytest.mark.parametrize("make", [pa.table, pl.from_pandas, pa.RecordBatch.from_pandas])
def test_polars_and_arrow_tables_are_judged_as_pandas_ones_are(make):
    frame = TABLE.assign(top_tokens=LISTS, label="a", kind=pd.Categorical(["b"] * len(TABLE)))
    expected = estimates(replication.check(TABLE))
    assert estimates(replication.check(make(frame))) == expected
    assert estimates(replication.check([make(frame[:70]), make(frame[50:])], pool=True)) == expected


def test_one_column_of_polars_is_refused():
    with pytest.raises(ReplicationError, match="not a table"):
        replication.check(pl.Series([1.0, 2.0]))


def test_a_folder_of_parquet_parts_is_one_table(tmp_path, cli):
    frame = TABLE.assign(shard=TABLE["feature"] // 50).rename(columns={"collateral": "count"})
    frame.to_parquet(tmp_path / "t.parquet", partition_cols=["shard"], index=False)
    (tmp_path / "t.parquet" / "_SUCCESS").touch()
    assessment = replication.check(tmp_path / "t.parquet", columns={"collateral": "count"})
    assert_is_the_table(assessment.evidence.table)
    assert cli("check", "t.parquet", "--column", "collateral=count", "--out", "out").status < 2
    assert "end its name in .parquet" in cli("check", "t.parquet/shard=0").refusal()


@pytest.mark.parametrize("limit", ["MOST_ROWS", "MOST_CELLS"])
@pytest.mark.parametrize("name", ["t.csv", "t.parquet", None])
def test_a_table_may_reach_a_limit_but_not_pass_it(limit, name, tmp_path, monkeypatch):
    TABLE.to_csv(tmp_path / "t.csv", index=False)
    TABLE.to_parquet(tmp_path / "t.parquet")
    source, size = tmp_path / name if name else TABLE, 120 if limit == "MOST_ROWS" else 600
    monkeypatch.setattr(table_files, limit, size)
    assert_is_the_table(replication.check(source).evidence.table)
    monkeypatch.setattr(table_files, limit, size - 1)
    with pytest.raises(ReplicationError, match=f"more than the limit of {size - 1} (rows|cells)"):
        replication.check(source)


def test_parquet_is_held_to_its_unpacked_size(tmp_path, monkeypatch):
    texts = [f"{'a' * 10_000}{number}" for number in range(len(TABLE))]
    TABLE.assign(text=texts).to_parquet(tmp_path / "t.parquet", compression="zstd")
    assert (tmp_path / "t.parquet").stat().st_size < 10**5
    monkeypatch.setattr(table_files, "LARGEST_FILE_MB", 1)
    with pytest.raises(ReplicationError, match="larger than the limit of 1 MB"):
        read_table(tmp_path / "t.parquet")


def test_the_table_of_a_run_with_one_sae_is_judged_as_the_run_is(tmp_path):
    world = bundled.FIXTURES / "synthetic"
    run = replication.run(
        out=tmp_path / "run",
        model=world / "model",
        steered=world / "causal" / "steered",
        corpus=world / "corpus.txt",
        features=20,
        contexts=128,
        context_tokens=12,
    )
    table = replication.check(tmp_path / "run" / "features.csv")
    assert estimates(table) == estimates(run)
    assert estimates(table)["crowding-predicts-damage"].n == 20
    assert {verdicts(table)[claim] for claim in HEADLINE} == {"not run"}


@pytest.mark.parametrize(
    ("name", "others"), [("collateral_raw", ["damage", "dose"]), ("count", [])]
)
def test_collateral_under_another_name_is_not_taken_for_a_run_with_one_sae(name, others):
    frame = TABLE.rename(columns={"collateral": name}).assign(**dict.fromkeys(others, 1.0))
    with pytest.raises(ReplicationError, match="has no column 'collateral'"):
        replication.check(frame)
