"""The fields of a study file."""

from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from replication.documents import (
    NUMERIC,
    Count,
    Document,
    Flag,
    Index,
    Number,
    Positive,
    Share,
    Text,
    expecting,
)
from replication.study.corpus import CORPUS_HELP, Corpus
from replication.study.screening_keys import SELECTORS, Screening

ROLES = ("steered", "downstream")
WEIGHT_KEYS = ("model", *ROLES)
# These choose a sample, add columns or describe the study. Every other key is of its protocol.
SAMPLE_KEYS = {
    *("features", "seed", "measure", "other_thresholds", "other_neighbours", "doses"),
    *("question", "evidence", "known"),
}
NEIGHBOURS = 20
DOSE, LARGEST_DOSE = 0.4, 5
# From this null share on, under 1.5e-5 of a vector's norm is visible: little more than rounding.
NOTHING_VISIBLE = 1 - 1e-10
OPEN_QUESTION = "Do the claims hold for this model, these dictionaries and this setting?"

Cut = Literal["unpadded", "padded", "packed"]
Clamp = Literal["none", "feature_q95", "fixed_global"]
EvidenceKind = Literal["synthetic", "another dictionary", "changed setting", "published setting"]
FamilyName = Literal[
    "geometry",
    "activation",
    "coactivation",
    "tokens",
    "logit",
    "labels",
    "downstream",
    "screening",
    "damage",
    "damage_predicted",
]
OPTIONAL_FAMILIES: tuple[str, ...] = get_args(FamilyName)
NEED_DOWNSTREAM = ("downstream", "screening")
FeatureIds = Annotated[
    list[Index], Field(min_length=1), AfterValidator(lambda ids: sorted(set(ids)))
]
Doses = Annotated[
    list[Annotated[float, Field(gt=0, le=LARGEST_DOSE), NUMERIC]],
    expecting(f"shares of the stream's norm, above 0 and up to {LARGEST_DOSE}: 0.4 is 40%"),
    BeforeValidator(lambda doses: doses if isinstance(doses, list | tuple) else [doses]),
    AfterValidator(lambda doses: sorted(set(doses))),
]


class Known(Document):
    """Values that the published weights and text are known to give."""

    crowding: dict[Index, Number] = {}
    """Crowding by feature id. A run that misses one by over 1e-4 is refused."""
    shown: dict[Literal["eligible", "padded", "steered_l0", "downstream_l0"], Number] = {}
    """Shown beside the run's own values; they gate nothing."""


class Study(Document):
    """A model, one or two of its SAEs, a corpus and a protocol."""

    extends: Text | None = None
    """A built-in study, or a study file, that gives every key left out here."""
    question: Text = OPEN_QUESTION
    """What the study asks. Reports open with it."""
    evidence: EvidenceKind = "another dictionary"
    """The kind of evidence. Only an unchanged built-in study counts as a published setting."""

    model: Annotated[Text, Flag("NAME|DIR")]
    """A Hugging Face model name, or a folder with safetensors weights and a tokenizer."""
    revision: Annotated[Text | None, Flag("REV")] = None
    """The model's branch, tag or commit on the Hub. By default the SAEs say, or else main."""
    transfer: Annotated[bool, Flag()] = False
    """Accept SAEs that were trained on another model or revision, such as this one's base."""
    steered: Annotated[Text, Flag("SAE")]
    """The SAE whose features are steered: a folder or RELEASE:ID."""
    downstream: Annotated[Text | None, Flag("SAE")] = None
    """A later SAE, whose features are watched. Without it, damage takes collateral's place."""
    centred: Annotated[bool | None, Flag()] = None
    """Whether the SAEs read a stream centred over its width. By default the SAEs say."""
    bos: Annotated[bool | None, Flag()] = None
    """Whether a context opens with the BOS token. By default the SAEs say."""
    process_unembedding: bool = True
    """Fold the last norm into the unembedding and centre it, as TransformerLens does."""
    shared_threshold: bool = False
    """Give all features of a Llama Scope release one threshold, as sae_lens 6.50 did."""

    corpus: Annotated[Corpus, Flag("FILE", CORPUS_HELP)]
    cut: Annotated[Cut, Flag("HOW")] = "unpadded"
    """How texts become contexts: unpadded, padded or packed."""
    contexts: Annotated[int, Field(ge=3, le=1_000_000), NUMERIC, Flag("N")] = 2048
    """How many contexts the clean pass reads."""
    context_tokens: Annotated[int, Field(ge=2), NUMERIC, Flag("N")] = 48
    """The length of a context, BOS included."""

    features: Annotated[
        Count | Literal["all"] | FeatureIds,
        expecting("a number of features from 1, 'all', or a list of feature ids"),
        Flag("N|all", "How many eligible features to steer."),
    ] = 300
    """How many eligible features to steer, or which."""
    sampling: Literal["random", "even", "binned"] = "random"
    """A seeded draw, even steps by frequency, or a seeded draw from each bin of frequency."""
    eligible: tuple[Share, Share] = (0.002, 0.5)
    """The lowest and highest frequency of an eligible feature."""
    group_size: Annotated[int, Field(ge=2), NUMERIC] = 16
    """Contexts in each of a feature's three groups: most active, least active and random."""
    panel: Count = 2048
    """How many of the most frequent downstream features are watched."""
    seed: Annotated[int, Field(ge=0, lt=2**63), NUMERIC, Flag("N")] = 0
    """Seeds the choice of features and contexts."""

    alpha: Annotated[
        Annotated[float, Field(ge=-1e6, le=1e6), NUMERIC] | Literal["global-p95", "feature-p95"],
        expecting("a number within ±1e6, 'global-p95' or 'feature-p95'"),
        Flag("X"),
    ] = 1.0
    """The multiple of the decoder row that is added, or a rule that gives it."""
    clamp: Annotated[Clamp, Flag("MODE")] = "none"
    """Move a feature's activation to a level, times alpha: feature_q95 or fixed_global."""
    directions: Literal["decoder", "random", "matched"] = "decoder"
    """Steer along decoder rows or, as a placebo, along random directions of the same norm.
    Matched ones are also as crowded as the rows."""
    threshold: Annotated[Positive, Flag("X")] = 0.05
    """The change in a downstream activation that counts as collateral."""
    neighbours: Count = NEIGHBOURS
    """How many of the largest cosines make up crowding."""
    other_thresholds: list[Positive] = []
    """Further thresholds, counted in the same pass: columns `collateral_at_T`."""
    other_neighbours: list[Count] = []
    """Further numbers of neighbours: columns `crowding_over_K`."""
    measure: Annotated[
        list[FamilyName],
        AfterValidator(lambda names: sorted(set(names))),
        Flag("A,B", f"More columns: {', '.join(OPTIONAL_FAMILIES)}, all."),
    ] = []
    """Families of columns beyond the headline ones."""
    doses: Annotated[Doses, Flag("X,Y")] = []
    """Measure damage at these shares of the stream's norm, and not at 0.4 alone."""
    damage_contexts: Annotated[int, Field(ge=2), NUMERIC] = 12
    """On how many of the contexts damage is measured."""
    damage_tokens: Annotated[int, Field(ge=3), NUMERIC] = 24
    """How much of each it reads, BOS included."""
    fresh_contexts: Count = 512
    """On how many further contexts screening steers each feature that it picks."""
    screening: Screening = Screening()

    known: Known = Known()

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for key in ("contexts", "fresh_contexts"):
            if getattr(self, key) < 3 * self.group_size:
                raise ValueError(f"{key}: each feature needs {3 * self.group_size} distinct ones")
        if self.eligible[0] > self.eligible[1]:
            raise ValueError("eligible: the lowest frequency comes first")
        if self.alpha == 0:
            raise ValueError("alpha: a steering vector of 0 moves nothing")
        for name in self.measure:
            if name in NEED_DOWNSTREAM and self.downstream is None:
                raise ValueError(f"measure: '{name}' needs a downstream SAE")
        if self.context_tokens < 3 and self.measures_damage:
            raise ValueError("context_tokens: damage needs 3 or more")
        return self

    @property
    def all_doses(self) -> list[float]:
        return self.doses or [DOSE]

    @property
    def dose(self) -> float:
        """The one that the claims and the ranking read: of several, the nearest to 0.4."""
        return min(self.all_doses, key=lambda dose: round(abs(dose - DOSE), 9))

    @property
    def families(self) -> set[str]:
        """Every family of columns that a run measures: the usual ones, and what `measure` takes."""
        families = {"crowding", "frequency", "null_share", *self.measure}
        if self.downstream:
            families |= {"collateral", "scatter"}
        if self.doses or not self.downstream:
            families.add("damage")
        if "screening" in families:
            families.update(SELECTORS[self.screening.selector].families)
        if families.intersection(NEED_DOWNSTREAM):
            families.add("labels")
        return families

    @property
    def reads_logits(self) -> bool:
        """Whether the clean pass must go to the model's end, and not only to the downstream SAE."""
        return bool(self.families & {"logit", "labels"})

    @property
    def measures_damage(self) -> bool:
        return bool(self.families & {"damage", "damage_predicted"})

    @property
    def needs_whole_model(self) -> bool:
        return self.reads_logits or self.measures_damage
