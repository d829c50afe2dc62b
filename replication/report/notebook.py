"""An assessment that shows as its report, in Jupyter and at the prompt."""

from dataclasses import replace

import pandas as pd

from replication.judge.assessment import Assessment
from replication.report import machine, terminal, view


class DisplayedAssessment(Assessment):
    """What the Python functions return."""

    @classmethod
    def of(cls, assessment: Assessment) -> "DisplayedAssessment":
        return replace(cls(**vars(assessment)), samples=list(map(cls.of, assessment.samples)))

    def to_frame(self) -> pd.DataFrame:
        """A row for each claim, with the fields that `report.json` has for it, but its tests."""
        frame = pd.DataFrame(machine.claims_of(self)).drop(columns="tests")
        numbers = ["estimate", "low", "high", "p", "reported", "papers_estimate"]
        counts = ["n", "features_needed"]
        return frame.astype(dict.fromkeys(numbers, "float64") | dict.fromkeys(counts, "Int64"))

    def __repr__(self) -> str:
        return "\n".join(terminal.summary(self))

    def _repr_html_(self) -> str:
        from replication.report import pages

        return pages.html("notebook.html", view.report_on([self]), {})
