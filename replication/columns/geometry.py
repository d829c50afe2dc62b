"""What the SAE's weights alone say of a feature."""

from torch.nn.functional import cosine_similarity

from replication.columns.chunk import Chunk, Columns, on_host
from replication.load.vectors import null_share


def measure_crowding(chunk: Chunk) -> Columns:
    """Crowding is the mean of the k largest absolute cosines with the other decoder rows."""
    columns: Columns = {"crowding": chunk.cosines[:, : chunk.study.neighbours].mean(1)}
    for count in chunk.study.other_neighbours:
        columns[f"crowding_over_{count}"] = chunk.cosines[:, :count].mean(1)
    return columns


def measure_null_share(chunk: Chunk) -> Columns:
    """A model that notices the stream's mean, as under RMSNorm, has no such column."""
    if not chunk.clean.inputs.model.can_centre:
        return {}
    return on_host({"null_share": null_share(chunk.added.directions)})


def measure_geometry(chunk: Chunk) -> Columns:
    """Their norms, their cosine, and the decoder row's largest absolute cosine with another."""
    encoders = chunk.clean.inputs.steered.W_enc[:, chunk.features].T
    return on_host(
        {
            "max_cosine": chunk.cosines[:, 0],
            "decoder_norm": chunk.added.directions.norm(dim=1),
            "encoder_norm": encoders.norm(dim=1),
            "encoder_decoder_cosine": cosine_similarity(encoders, chunk.added.directions),
        }
    )
