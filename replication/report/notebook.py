"""An assessment that shows as its table, in Jupyter and at the prompt."""

from replication.judge.assessment import Assessment
from replication.report import terminal


class DisplayedAssessment(Assessment):
    """What the Python functions return."""

    @classmethod
    def of(cls, assessment: Assessment) -> "DisplayedAssessment":
        return cls(**vars(assessment))

    def __repr__(self) -> str:
        return "\n".join(terminal.summary(self)).rstrip()

    def _repr_html_(self) -> str:
        from replication.report import pages

        return pages.render("notebook.html", [self])
