import pytest

from replication import ReplicationError, bundled
from replication.judge.claims import load_claims
from tests.tables import CONTROL, HEADLINE, write_claim, write_table

CLEAN = "statement: A claim.\nstatistic: {x: crowding, y: collateral}\nholds: {above: 0.000001}\n"
XY = {"x": "crowding", "y": "collateral"}


def test_the_headline_claims_are_the_five_files_at_the_top_beside_the_control():
    assert [file.id for file in load_claims() if file.claim.group == "headline"] == HEADLINE
    assert {file.stem for file in bundled.CLAIMS.glob("*.yaml")} == {*HEADLINE, CONTROL}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yml", CLEAN),
        ("a.YAML", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("a.yaml", CLEAN.replace("0.000001", "1e-6")),
        ("a.yaml", "---\n# A comment.\n" + CLEAN.replace("crowding", "' Crowding '")),
    ],
)
def test_a_file_as_people_type_it_is_the_same_claim(name, text, tmp_path):
    (tmp_path / name).write_bytes(text.encode())
    (tmp_path / "clean.yaml").write_text(CLEAN)
    (tmp_path / "._a.yaml").write_bytes(b"\x00\x05")
    (tmp_path / "README.md").write_text("Notes")
    typed, clean = load_claims(tmp_path)
    assert (typed.id, typed.claim) == ("a", clean.claim)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "holds: {above: 0}", 'line 4: found duplicate key "holds"'),
        (CLEAN.replace("above", "abov"), "holds: unknown key 'abov'; did you mean 'above'"),
        (CLEAN.replace("0.000001", "0,1"), "holds: unknown key '1'"),
        (CLEAN.replace("0.000001", ".nan"), "holds.above"),
        (CLEAN.replace("0.000001", "true"), "holds.above: expected a number"),
        (CLEAN.replace("A claim.", "Note: a colon"), "line 1"),
        (CLEAN + "---\n" + CLEAN, "line 4"),
        ("- a list", "must hold keys with values"),
        (CLEAN + "#" * 70_000, "limit of 64 KB"),
        ("a: " + "[" * 1000, "not readable"),
    ],
    ids=lambda value: value[:30],
)
def test_a_badly_typed_file_is_named_with_the_place(text, cause, tmp_path):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(ReplicationError, match=rf"a\.yaml: .*{cause}"):
        load_claims(tmp_path)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"holds": None}, "tests nothing"),
        ({"holds": {}}, "at least one"),
        ({"holds": None, "reported": {"value": 0.3, "studies": "all"}}, "tests nothing"),
        ({"holds": {"above": 0.5, "below": 0.1}}, "no interval"),
        ({"holds": {"retains": 0.5}}, "needs a single correlation with controls"),
        ({"statistic": {"x": "crowding"}}, "y is required"),
        ({"statistic": {"x": "a", "y": "a"}}, "cannot predict itself"),
        ({"statistic": XY | {"predictors": ["a"]}}, "exactly one"),
        ({"statistic": XY | {"minus": {}}}, "must differ"),
        ({"statistic": XY | {"targets": ["a", "b"]}}, "takes the place of y"),
        ({"statistic": {"x": "a", "targets": ["b", "a"]}}, "cannot predict itself"),
        ({"statistic": XY | {"regressed_out": ["collateral"]}}, "cannot predict itself"),
        ({"statistic": {"groups": "a", "targets": ["b", "c"]}}, "groups takes no targets"),
        ({"holds": {"above": 0, "sign": "negative"}}, "sign goes with p_below"),
        ({"reported": {"value": 1.2, "n": 300, "studies": "all"}}, "between -1 and 1"),
        ({"reported": {"value": 0.2, "n": 300, "studies": "gpt2-small"}}, "a list of study names"),
    ],
)
def test_a_claim_that_cannot_be_judged_is_refused(keys, cause, tmp_path):
    with pytest.raises(ReplicationError, match=cause):
        load_claims(write_claim(tmp_path, **keys))


def test_two_claims_cannot_share_an_id(tmp_path):
    for name in ("a.yaml", "a.yml"):
        (tmp_path / name).write_text(CLEAN)
    with pytest.raises(ReplicationError, match="share the id 'a'"):
        load_claims(tmp_path)


def test_an_empty_or_missing_folder_is_refused(tmp_path):
    with pytest.raises(ReplicationError, match="no claim to judge"):
        load_claims(tmp_path)
    with pytest.raises(ReplicationError, match="no such folder"):
        load_claims(tmp_path / "absent")


def test_linked_subfolders_are_read_once_and_a_broken_link_is_refused(tmp_path):
    claims, elsewhere = write_claim(tmp_path / "claims", "a"), write_claim(tmp_path / "other", "b")
    (claims / "linked").symlink_to(elsewhere)
    (claims / "linked-again").symlink_to(elsewhere)
    (elsewhere / "circle").symlink_to(claims)
    assert [file.id for file in load_claims(claims)] == ["a", "b"]
    (claims / "gone").symlink_to(tmp_path / "nowhere")
    with pytest.raises(ReplicationError, match="gone: the link is broken"):
        load_claims(claims)


def test_every_folder_is_judged(cli, tmp_path):
    table, passing = write_table(tmp_path), write_claim(tmp_path / "passing", "a")
    failing = write_claim(tmp_path / "failing", "b", holds={"below": 0})
    for folders in ((failing, passing), (passing, failing), (failing, failing)):
        assert cli("check", table, "--claims", folders[0], "--claims", folders[1]).status == 1
    twin = write_claim(tmp_path / "twin", "A")
    assert "share the id" in cli("check", table, "--claims", passing, "--claims", twin).refusal()
