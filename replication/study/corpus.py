"""The `corpus` key of a study file."""

import stat
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Self

from pydantic import PrivateAttr, model_validator

from replication.documents import Count, Document, Flag, Index, Share, Text
from replication.errors import ReplicationError

CORPUS_HELP = "A text on each line, JSON Lines, Parquet, or hf:DATASET[:CONFIG[:SPLIT]]."
DEFAULT_FIELD = "text"


class FreshText(Document):
    """Another split of the dataset. Its field and whitespace are treated as the corpus's are."""

    split: Text = "validation"
    """The dataset's split."""
    parquet: Text | None = None
    """A pattern for the split's Parquet files, which are then kept and not streamed."""
    longer_than: Index = 0
    """Keep only texts of more than this many characters."""
    first_distinct: Count = 8000
    """Keep only this many texts: the first distinct ones."""
    shuffle_seed: Index | None = None
    """Shuffle those with Python's `random` at this seed."""


class Corpus(Document):
    """Where the texts come from, and which of them are used."""

    file: Text | None = None
    """UTF-8 text with a text on each line, JSON Lines (either may be compressed), or Parquet."""
    dataset: Text | None = None
    """A Hugging Face dataset, in place of a file."""
    revision: Text | None = None
    """The dataset's branch, tag or commit. By default main."""
    config: Text | None = None
    """The dataset's configuration."""
    split: Text = "train"
    """The dataset's split."""
    parquet: Text | None = None
    """A pattern for the split's Parquet files, which are then kept and not streamed."""
    share: Share = 1.0
    """Read only this first share of the rows of the Parquet files."""
    field: Annotated[Text | None, Flag("NAME")] = None
    """The field of a JSON line or row that holds the text. By default `text`."""
    collapse_whitespace: bool = False
    """Turn each run of whitespace into one space. Texts are always stripped."""
    longer_than: Annotated[Index, Flag("N")] = 0
    """Keep only texts of more than this many characters."""
    first_distinct: Count | None = None
    """Keep only this many texts: the first distinct ones."""
    shuffle_seed: Index | None = None
    """Shuffle those with Python's `random` at this seed."""
    fresh: FreshText | None = None
    """The text for screening. By default it takes the contexts that follow the study's own."""

    _records: Iterable[object] | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.file is None) == (self.dataset is None):
            raise ValueError("give either file or dataset")
        if self.file and (self.revision or self.config or self.parquet or self.split != "train"):
            raise ValueError("revision, config, split and parquet go with dataset, not with file")
        if self.share < 1 and not self.parquet:
            raise ValueError("share needs parquet")
        if self.shuffle_seed is not None and not self.first_distinct:
            raise ValueError("shuffle_seed needs first_distinct")
        if self.fresh and self.file:
            raise ValueError("fresh goes with dataset; a file is read on past the study's contexts")
        if self.fresh and (self.fresh.parquet or self.fresh.split) == (self.parquet or self.split):
            raise ValueError("fresh must name another split than the corpus's own")
        return self

    @property
    def fresh_corpus(self) -> "Corpus | None":
        if self.fresh is None:
            return None
        return Corpus(**self.model_dump(exclude={"fresh", "share"}) | self.fresh.model_dump())

    @property
    def name(self) -> str:
        return self.file or ":".join(filter(None, [self.dataset, self.config]))

    @property
    def records(self) -> Iterable[object] | None:
        """The texts or rows that were given in Python. `file` then only describes them."""
        return self._records

    def holding(self, records: Iterable[object]) -> Self:
        """A copy that reads these texts or rows. No dump of it contains them."""
        corpus = self.model_copy()
        corpus._records = records
        return corpus


def check_corpus_file(corpus: Corpus) -> None:
    """Refuse, without opening it, a corpus file that a run could not read again and again."""
    if corpus.file is None or corpus.records is not None:
        return
    try:
        mode = Path(corpus.file).stat().st_mode
    except FileNotFoundError as error:
        raise ReplicationError(f"corpus {corpus.file}: no such file") from error
    except OSError as error:
        raise ReplicationError(f"corpus {corpus.file}: {error.strerror}") from error
    if stat.S_ISDIR(mode):
        raise ReplicationError(
            f"corpus {corpus.file}: is a folder; name one file, or hf:{corpus.file} "
            "to read the folder as a Hugging Face dataset"
        )
    if not stat.S_ISREG(mode):
        raise ReplicationError(
            f"corpus {corpus.file}: is a pipe or a device, and a run reads its corpus more than "
            "once; save the texts to a file"
        )
