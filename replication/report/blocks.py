"""What a report is made of. The terminal, Markdown, HTML and the notebook all render these."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Text:
    """A paragraph, which may open with bold words and end in a command."""

    text: str
    lead: str = ""
    command: str = ""
    tone: Literal["plain", "aside", "warning"] = "plain"


@dataclass(frozen=True)
class Cell:
    """Text, an outcome, or both."""

    text: str = ""
    outcome: str = ""
    detail: str = ""
    """Smaller text under it, which the terminal leaves out."""
    is_marked: bool = False


@dataclass(frozen=True)
class Grid:
    """A table. A `matrix` has an estimate with its outcome in each cell; `facts` have no header."""

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    kind: Literal["claims", "matrix", "facts", "plain"] = "plain"

    @classmethod
    def of_facts(cls, facts: Sequence[tuple[str, str]]) -> "Grid":
        return cls((), [(Cell(label), Cell(fact)) for label, fact in facts], "facts")


@dataclass(frozen=True)
class Picture:
    """A figure. It is drawn, as SVG, only when a report is saved."""

    name: str
    caption: str
    draw: Callable[[], bytes]


@dataclass(frozen=True)
class Section:
    """A heading over blocks, with its pictures beside them."""

    title: str
    blocks: Sequence["Block"]
    pictures: Sequence[Picture] = ()
    is_folded: bool = False
    is_printed: bool = True
    """Whether the terminal, which cannot fold, shows it."""


Block = Text | Grid | Section


@dataclass(frozen=True)
class Report:
    """PASS or FAIL, the sentence that says why, and all that supports it."""

    name: str
    passed: bool
    summary: str
    blocks: Sequence[Block]

    @property
    def verdict(self) -> str:
        return "PASS" if self.passed else "FAIL"


def pictures_in(blocks: Sequence[Block]) -> Iterator[Picture]:
    for block in blocks:
        if isinstance(block, Section):
            yield from block.pictures
            yield from pictures_in(block.blocks)
