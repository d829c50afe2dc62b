"""A feature's own encoder and decoder rows."""

from torch.nn.functional import cosine_similarity

from replication.columns.chunk import Columns, FeatureGroup, on_host


def measure(group: FeatureGroup) -> Columns:
    """Their norms, their cosine, and the decoder row's largest absolute cosine with another."""
    encoders = group.inputs.steered.W_enc[:, group.features].T
    return on_host(
        {
            "max_cosine": group.cosines[:, 0],
            "decoder_norm": group.directions.norm(dim=1),
            "encoder_norm": encoders.norm(dim=1),
            "encoder_decoder_cosine": cosine_similarity(encoders, group.directions),
        }
    )
