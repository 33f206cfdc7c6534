"""Where a study's pages go. Runs and tables are shared by all studies; a named one has its own figures and report."""

from dataclasses import dataclass
from pathlib import Path

from bindlib.study.jobs import RESULTS

STUDIES = RESULTS / "studies"
EXPORTS = ("svg", "pdf", "png", "tex", "md")  # the suffixes of a figure's files for a paper


@dataclass(frozen=True)
class Folders:
    name: str | None

    @property
    def home(self) -> Path:
        return STUDIES / self.name if self.name else RESULTS

    @property
    def figures(self) -> Path:
        return self.home / "figures"

    @property
    def report(self) -> Path:
        return self.home / "report"

    @property
    def logs(self) -> Path:
        return self.home / "logs"

    @property
    def stamps(self) -> Path:
        return self.home / "jobs" / "stamps"

    def export_stamp(self, file: Path) -> Path:
        return self.stamps / f"{file.name}.json"

    def caption(self, figure: str) -> Path:
        """For Snakemake's own report, as is `packed`."""
        return self.stamps / f"{figure}.rst"

    def packed(self, figure: str) -> Path:
        return self.home / "jobs" / "packed" / figure

    def refusal(self, figure: str) -> Path:
        """Never made: its job says why a plugin's target cannot be built."""
        return self.home / "jobs" / "refused" / figure

    def page(self, target: str) -> Path:
        return self.report / "index.html" if target in ("all", "everything") else self.figures / f"{target}.html"
