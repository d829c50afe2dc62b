import re

import numpy as np
import pytest

import replication
from replication import ReplicationError
from replication.judge import tables
from replication.judge.tables import read_table
from tests.tables import estimates, feature_table, write_table

TABLE = feature_table(n=120)
CLEAN = TABLE.to_csv(index=False)
HEADER, *ROWS = CLEAN.splitlines()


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


SAVED = {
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


@pytest.mark.parametrize("frame", [TABLE, TABLE.set_index("feature"), TABLE.convert_dtypes()])
def test_parquet_gives_the_same_numbers(frame, tmp_path):
    frame.to_parquet(tmp_path / "t.parquet")
    assert_is_the_table(read_table(tmp_path / "t.parquet"))


BAD = {
    "line 7, column 'crowding': the cell is empty": with_cell(7, "crowding", ""),
    "line 8, column 'collateral': 'NaN' is not": with_cell(8, "collateral", "NaN"),
    "line 9, column 'frequency': '-inf' is not": with_cell(9, "frequency", "-inf"),
    "line 11, column 'act_mag': 'n/a' is not": "\n" + with_cell(10, "act_mag", "n/a"),
    "line 5, column 'feature': id 0.0 repeats that of line 2": with_cell(5, "feature", "0.0"),
    "line 122, column 'feature': 'Total' is not": CLEAN + "Total,1,1,1,1",
    "line 122, column 'collateral': the cell is empty": CLEAN + "999,1,1,1",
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
    "line 14: a stray quote": with_notes("\t", {14: '"', 20: "x" * 200_000, 30: '"'}),
    "line 4, column 'crowding'": 'crowding,collateral,note\n1,2,"a\nb"\nx,2,c',
    "this is JSON": TABLE.to_json(),
    "this is JSON, and": TABLE.to_json(orient="records", indent=2),
    "this is JSON, and a table": TABLE.to_json(orient="records", lines=True),
    "no rows": HEADER,
    "not a table": "",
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
    monkeypatch.setattr(tables, "LARGEST_FILE_MB", 0)
    assert "larger than the limit" in cli("check", "wide.csv").refusal()


def test_a_renamed_column_takes_the_place_of_one_with_our_name(tmp_path):
    TABLE.assign(**{"Raw Count": TABLE["collateral"], "collateral": 0}).to_csv(tmp_path / "t.csv")
    assert_is_the_table(read_table(tmp_path / "t.csv", {"collateral": "raw count"}))


@pytest.mark.parametrize("note", ["two\nlines", "a, b, c, d, e, f, g", 'said "so"'])
def test_a_properly_quoted_note_is_no_stray_quote(note, tmp_path):
    TABLE.assign(note=note).to_csv(tmp_path / "t.csv", index=False)
    assert_is_the_table(read_table(tmp_path / "t.csv"))
