"""The fields of a study file."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from replication.documents import NUMERIC, Count, Document, Index, Number, Text, expecting

NEIGHBOURS = 20
OPEN_QUESTION = "Do the claims hold for this model, these dictionaries and this setting?"

Cut = Literal["unpadded", "padded", "packed"]
EvidenceKind = Literal["synthetic", "another dictionary", "changed setting", "published setting"]
Family = Literal["geometry", "activation", "coactivation", "logit", "labels", "screening"]
Share = Annotated[float, Field(ge=0, le=1), NUMERIC]
Positive = Annotated[float, Field(gt=0), NUMERIC]
FeatureIds = Annotated[
    list[Index], Field(min_length=1), AfterValidator(lambda ids: sorted(set(ids)))
]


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
    field: Text = "text"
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


class Known(Document):
    """Values that the published weights and text are known to give."""

    crowding: dict[Index, Number] = {}
    """Crowding by feature id. A run that misses one by over 1e-4 is refused."""
    shown: dict[Literal["eligible", "padded", "steered_l0", "downstream_l0"], Number] = {}
    """Shown beside the run's own values; they gate nothing."""


class Study(Document):
    """A model, two of its SAEs, a corpus and a protocol."""

    extends: Text | None = None
    """A built-in study, or a study file, that gives every key left out here."""
    question: Text = OPEN_QUESTION
    """What the study asks. Reports open with it."""
    evidence: EvidenceKind = "another dictionary"
    """The kind of evidence. Only an unchanged built-in study counts as a published setting."""

    model: Text
    """A Hugging Face model name, or a folder with safetensors weights and a tokenizer."""
    steered: Text
    """The SAE whose features are steered: a SAELens folder or RELEASE:ID."""
    downstream: Text
    """The SAE, further along the residual stream, whose features are watched."""
    centred: bool | None = None
    """Whether the SAEs read a stream centred over its width. By default the SAEs say."""
    bos: bool | None = None
    """Whether a context opens with the BOS token. By default the SAEs say."""
    process_unembedding: bool = True
    """Fold the last norm into the unembedding and centre it, as TransformerLens does."""

    corpus: Corpus
    cut: Cut = "unpadded"
    """How texts become contexts."""
    contexts: Annotated[int, Field(ge=3, le=1_000_000), NUMERIC] = 2048
    """How many contexts the clean pass reads."""
    context_tokens: Annotated[int, Field(ge=2), NUMERIC] = 48
    """The length of a context, BOS included."""

    features: Annotated[
        Count | Literal["all"] | FeatureIds,
        expecting("a number of features from 1, 'all', or a list of feature ids"),
    ] = 300
    """How many eligible features to steer, or which."""
    sampling: Literal["random", "even"] = "random"
    """A seeded draw of the eligible features, or even steps through them by frequency."""
    eligible: tuple[Share, Share] = (0.002, 0.5)
    """The lowest and highest frequency of an eligible feature."""
    group_size: Annotated[int, Field(ge=2), NUMERIC] = 16
    """Contexts in each of a feature's three groups: most active, least active and random."""
    panel: Count = 2048
    """How many of the most frequent downstream features are watched."""
    seed: Annotated[int, Field(ge=0, lt=2**63), NUMERIC] = 0

    alpha: Annotated[
        Annotated[float, Field(ge=-1e6, le=1e6), NUMERIC] | Literal["global-p95", "feature-p95"],
        expecting("a number within ±1e6, 'global-p95' or 'feature-p95'"),
    ] = 1.0
    """The multiple of the decoder row that is added, or a rule that gives it."""
    directions: Literal["decoder", "random"] = "decoder"
    """Steer along decoder rows or, as a placebo, along random directions of the same norm."""
    threshold: Positive = 0.05
    """The change in a downstream activation that counts as collateral."""
    neighbours: Count = NEIGHBOURS
    """How many of the largest cosines make up crowding."""
    other_thresholds: list[Positive] = []
    """Further thresholds, counted in the same pass: columns `collateral_at_T`."""
    other_neighbours: list[Count] = []
    """Further numbers of neighbours: columns `crowding_over_K`."""
    measure: Annotated[list[Family], AfterValidator(lambda names: sorted(set(names)))] = []
    """Families of columns beyond the headline ones."""
    fresh_contexts: Count = 512
    """How many further contexts screening draws on."""

    known: Known = Known()

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for key in ("contexts", "fresh_contexts"):
            if getattr(self, key) < 3 * self.group_size:
                raise ValueError(f"{key}: each feature needs {3 * self.group_size} distinct ones")
        if self.eligible[0] > self.eligible[1]:
            raise ValueError("eligible: the lowest frequency comes first")
        if self.alpha == 0:
            raise ValueError("alpha: a push of 0 moves nothing")
        return self

    def measures(self, family: Family) -> bool:
        """Whether a family is asked for, or is needed by screening."""
        screened = "screening" in self.measure and family in ("geometry", "labels")
        return family in self.measure or screened
