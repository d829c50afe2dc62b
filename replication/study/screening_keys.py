"""The keys of a study file that say how features are screened."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from replication.documents import NUMERIC, Count, Document


@dataclass(frozen=True)
class Selector:
    """The columns from which screening predicts, and the optional families that hold them."""

    families: tuple[str, ...]
    columns: list[str]


GEOMETRY = ["crowding", "max_cosine", "decoder_norm", "encoder_norm", "encoder_decoder_cosine"]
LOGIT = ["logit_l2", "logit_max", "logit_entropy", "logit_top10_mass", "logit_top100_mass"]
SELECTORS = {
    "geometry": Selector(("geometry",), GEOMETRY),
    "all-positions": Selector(
        ("geometry", "logit", "tokens"),
        [
            *GEOMETRY,
            *(*LOGIT, "logit_effective_vocab", "logit_top50_mass", "logit_top500_mass"),
            *("frequency", "token_frequency", "token_binary_entropy", "token_entropy"),
            *("token_kurtosis", "token_coactive_mean", "token_coactive_entropy"),
        ],
    ),
    "final-token": Selector(
        ("geometry", "logit", "activation", "coactivation"),
        [
            *GEOMETRY,
            "crowding",  # The paper has the sum of the cosines too, which standardises to the mean.
            *LOGIT,
            *("frequency", "act_binary_entropy", "act_entropy", "act_kurtosis"),
            *("coactive_mean", "coactive_entropy", "coactive_top20_mass"),
        ],
    ),
}


class Screening(Document):
    """How features are picked and steered again. The defaults are the paper's for GPT-2."""

    selector: Literal["geometry", "all-positions", "final-token"] = "geometry"
    """Predict from geometry, or from all but magnitude: over all positions or the final token."""
    log_of: Literal["count", "ratio"] = "count"
    """Cleanliness subtracts log1p(collateral) / effect, or log1p(collateral / effect)."""
    training_share: Annotated[float, Field(ge=0.1, le=0.9), NUMERIC] = 0.6
    """The share of the features that the selector learns from."""
    trim: Annotated[float, Field(ge=0, lt=0.5), NUMERIC] = 0.1
    """The share of the held-out features that is dropped at each end of predicted effect."""
    group_size: Count = 50
    """The most features in each of the three groups: cleanest, messiest and random."""
    panel: Count | None = None
    """The size of the panel that is chosen on the fresh contexts. By default the study's."""
    panel_by: Literal["frequency", "activation"] = "frequency"
    """Whether that panel's features fire most often, or have the highest mean activation."""
    drawn_from: Count | None = None
    """Draw the fresh contexts at random from this many of `corpus.fresh`, at its shuffle_seed."""
    bos: bool | None = None
    """Whether the contexts of `corpus.fresh` open with BOS. By default as the study's do."""
