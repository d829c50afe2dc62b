"""How closely a feature's decoder row lines up with its nearest neighbours."""

from replication.columns.chunk import Columns, FeatureGroup


def measure(group: FeatureGroup) -> Columns:
    """Crowding is the mean of the k largest absolute cosines with the other decoder rows."""
    columns: Columns = {"crowding": group.cosines[:, : group.study.neighbours].mean(1)}
    for count in group.study.other_neighbours:
        columns[f"crowding_over_{count}"] = group.cosines[:, :count].mean(1)
    return columns
