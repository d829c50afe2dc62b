"""Two runs or tables, feature by feature, with no model."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from replication.errors import ReplicationError
from replication.judge.claims import column_name
from replication.judge.evidence import Evidence, load_evidence, told_apart
from replication.judge.table_files import Frame
from replication.judge.tables import Table
from replication.statistics.estimate import Z_95
from replication.verification.result import Check, Verification

# Room for a table that was rounded to three decimals, or for two firings in 2,048 contexts.
EQUAL_WITHIN = 1e-3
# The share of features that may differ by more. Rounding can turn a firing on or off.
MAY_DIFFER = {"crowding": 0, "frequency": 0.01}
COUNTS = ("collateral", "collateral_visible")
SAMPLED = (*COUNTS, "damage")
ASSUMED_CONTEXTS = 48
FEWEST_FOR_RHO = 20


def compare(first: Path | Frame, second: Path | Frame, renames: Mapping[str, str]) -> Verification:
    """`renames` maps our column names to others, which are read in whichever table has them."""
    one, other = told_apart([load_evidence(first), load_evidence(second)])
    renames = {column_name(ours): column_name(theirs) for ours, theirs in renames.items()}
    for name in renames.values():
        if name not in one.table and name not in other.table:
            raise ReplicationError(f"--column: neither table has a column '{name}'")
    ours, theirs = _by_feature(one, renames), _by_feature(other, renames)
    shared = ours.index.intersection(theirs.index)
    if shared.empty:
        raise ReplicationError(f"{one.name} and {other.name} have no feature id in common")
    subject = (
        f"{one.name} against {other.name}, on the {len(shared)} features that they share "
        f"(of {len(ours)} and {len(theirs)})"
    )
    ours, theirs = ours.loc[shared], theirs.loc[shared]
    common = ours.columns.intersection(theirs.columns)
    has_error = {name for name in SAMPLED if f"{name}_se" in ours or f"{name}_se" in theirs}
    sampled = [name for name in SAMPLED if name in common and name in {*COUNTS, *has_error}]
    if not sampled:
        raise ReplicationError((other if "collateral" in ours else one).table.missing("collateral"))

    checks = [_equal(name, ours[name], theirs[name]) for name in MAY_DIFFER if name in common]
    unchecked = [
        f"{name}, which is not in both" for name in (*MAY_DIFFER, *COUNTS) if name not in common
    ]
    for name in sampled:
        variance = _variance_of_difference(name, ours, theirs)
        checks.append(_within_sampling(name, ours[name], theirs[name], variance))
        if len(shared) >= FEWEST_FOR_RHO:
            checks.append(_in_same_order(name, ours[name], theirs[name], variance))
        else:
            unchecked.append(f"the order of {name}, which takes {FEWEST_FOR_RHO} shared features")
    notes = [
        f"Neither has the column {name}_se, so a count's spread over {ASSUMED_CONTEXTS} contexts "
        "is taken to be about as large as its mean. Two real draws usually agree better than "
        "that, and a small change of protocol can pass."
        for name in sampled
        if name not in has_error
    ]
    unchecked.append("any other column, and whether either table came from a model")
    return Verification(subject, checks, unchecked, notes=notes)


def _by_feature(evidence: Evidence, renames: Mapping[str, str]) -> pd.DataFrame:
    """The columns that can be compared, under our names, indexed by feature id."""
    table = evidence.table
    own_names = {ours: theirs for ours, theirs in renames.items() if theirs in table}
    if "feature" in own_names:  # Ids are read, and held to be distinct, under that name alone.
        table = Table(table.path, table.cells.assign(feature=table.column(renames["feature"])))
    if "feature" not in table:
        raise ReplicationError(table.missing("feature"))
    wanted = (*MAY_DIFFER, *SAMPLED, *(f"{name}_se" for name in SAMPLED))
    names = {ours: own_names.get(ours, ours) for ours in wanted}
    columns = {ours: table.numbers(theirs) for ours, theirs in names.items() if theirs in table}
    return pd.DataFrame(columns, index=list(table.ids()))


def _equal(name: str, ours: "pd.Series[float]", theirs: "pd.Series[float]") -> Check:
    gaps = (ours - theirs).abs()
    differing, worst = int((gaps > EQUAL_WITHIN).sum()), int(gaps.argmax())
    finding = f"equal within {EQUAL_WITHIN:g} in {len(gaps) - differing} of {len(gaps)}."
    if differing:
        finding += (
            f" Feature {gaps.index[worst]} has {ours.iloc[worst]:.4g} and {theirs.iloc[worst]:.4g}."
        )
    return Check(name, differing <= MAY_DIFFER[name] * len(gaps), finding)


def _variance_of_difference(name: str, ours: pd.DataFrame, theirs: pd.DataFrame) -> float:
    """Between two draws of contexts, as a mean over features: twice the squared standard error.

    Without standard errors, a count of mean m is given the variance m + m^2 over contexts. That
    is the geometric distribution's, which assumes least of a count whose mean alone is known.
    """
    errors = [table[f"{name}_se"] for table in (ours, theirs) if f"{name}_se" in table]
    if errors:
        return 2 * float(np.square(errors).mean())
    means = np.abs([ours[name], theirs[name]])
    return 2 * float((means + means**2).mean()) / ASSUMED_CONTEXTS


def _within_sampling(
    name: str, ours: "pd.Series[float]", theirs: "pd.Series[float]", variance: float
) -> Check:
    """The root mean square of the differences may be 1.96 times what two draws would give.

    Features can share contexts, so their errors need not average out. If these are normal, then
    however they are correlated, they pass that limit at most as often as one alone does: 5% of
    the time (Szekely and Bakirov 2003).
    """
    found, expected = float(((ours - theirs) ** 2).mean() ** 0.5), variance**0.5
    finding = (
        f"the means are {ours.mean():.3g} and {theirs.mean():.3g}. A feature's two values differ "
        f"by {found:.3g} (root mean square); two draws of contexts would give {expected:.3g}, and "
        f"the limit is {Z_95 * expected:.3g}."
    )
    return Check(name, found <= Z_95 * expected, finding)


def _in_same_order(
    name: str, ours: "pd.Series[float]", theirs: "pd.Series[float]", variance: float
) -> Check:
    """Where features differ little, unrelated values are within the limit too. They fail here.

    Two draws would correlate by the share of the tables' variance that is not sampling error, and
    unrelated values by 0. Rho must be nearer to the first, and above chance.
    """
    title = f"the order of {name}"
    if ours.nunique() == 1 or theirs.nunique() == 1:
        return Check(title, ours.equals(theirs), "a table gives all features the same value.")
    rho, p = spearmanr(ours, theirs)
    expected = max(0, 1 - variance / float(np.var([ours, theirs], axis=1, ddof=1).sum()))
    finding = f"rho is {rho:.2f}; two draws of contexts would give about {expected:.2f}."
    if p >= 0.05:
        finding += " It is no more than chance."
    return Check(title, bool(rho > expected / 2 and p < 0.05), finding)
