"""The `corpus` key of a study file."""

from typing import Annotated, Self

from pydantic import model_validator

from replication.documents import Count, Document, Flag, Index, Share, Text

CORPUS_HELP = "A text on each line, JSON Lines (.jsonl), or hf:DATASET[:CONFIG[:SPLIT]]."


class Corpus(Document):
    """Where the texts come from, and which of them are used."""

    file: Text | None = None
    """UTF-8 text with a text on each line, or JSON Lines."""
    dataset: Text | None = None
    """A Hugging Face dataset, in place of a file."""
    config: Text | None = None
    """The dataset's configuration."""
    split: Text = "train"
    """The dataset's split."""
    parquet: Text | None = None
    """A pattern for the split's Parquet files, which are then kept and not streamed."""
    share: Share = 1.0
    """Read only this first share of the rows of the Parquet files."""
    field: Annotated[Text, Flag("NAME")] = "text"
    """The field of a JSON line or dataset row that holds the text."""
    collapse_whitespace: bool = False
    """Turn each run of whitespace into one space. Texts are always stripped."""
    longer_than: Index = 200
    """Keep texts of more than this many characters."""
    first_distinct: Count | None = None
    """Keep only this many texts: the first distinct ones."""
    shuffle_seed: Index | None = None
    """Shuffle those with Python's `random` at this seed."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.file is None) == (self.dataset is None):
            raise ValueError("give either file or dataset")
        if self.file and (self.config or self.parquet):
            raise ValueError("config and parquet go with dataset, not with file")
        if self.share < 1 and not self.parquet:
            raise ValueError("share needs parquet")
        if self.shuffle_seed is not None and not self.first_distinct:
            raise ValueError("shuffle_seed needs first_distinct")
        return self

    @property
    def name(self) -> str:
        return self.file or ":".join(filter(None, [self.dataset, self.config]))
