import pytest

from replication import ReplicationError
from replication.documents import read_yaml


def nested(first, form):
    """Twelve levels, each of which names the one before it nine times."""
    levels = [f"l{n + 1}: &l{n + 1} {form % ', '.join([f'*l{n}'] * 9)}" for n in range(12)]
    return "\n".join([f"l0: &l0 {first}", *levels])


EXPANDING = {
    "lists": nested("[]", "[%s]"),
    "merges": nested("{a: 1}", "{<<: [%s]}"),
    "long text": f"a: &a {'x' * 30_000}\nb: [{'*a, ' * 100}]",
    "without end": "a: &a [*a]",
}


@pytest.mark.parametrize("kind", EXPANDING)
def test_aliases_that_expand_past_the_limit_are_refused(kind, tmp_path):
    (tmp_path / "c.yaml").write_text(EXPANDING[kind])
    with pytest.raises(
        ReplicationError, match=r"c\.yaml: line \d+: its aliases .* limit of 256 KB"
    ):
        read_yaml(tmp_path / "c.yaml")


def test_ordinary_aliases_and_merges_are_read_as_yaml_1_2(tmp_path):
    (tmp_path / "c.yaml").write_text("a: &a {x: no, y: 010}\nb: *a\nc: {<<: *a, y: 1e-3}")
    first = {"x": "no", "y": 10}
    assert read_yaml(tmp_path / "c.yaml") == {"a": first, "b": first, "c": first | {"y": 0.001}}
