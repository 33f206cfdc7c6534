"""Every experiment and figure that a study can ask for: the built-in ones and its plugins'. Rules come from here."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

from bindlib.designs import KINDS
from bindlib.designs.kind import Kind
from bindlib.errors import BindlibError
from bindlib.study.code import PACKAGE, code_of
from bindlib.study.experiment import Analysis, Experiment, Figure
from bindlib.study.neighbours import Neighbours
from bindlib.study.overlays import HOME
from bindlib.study.plugins import load_plugin, names_in

AUTHORS = "authors_data"  # the one figure that draws on no run
MAX_NAME = 60
# The other rules, and the report's own pages.
_TAKEN = {"all", "everything", "fetch", "fetch_model", "fetch_authors", "fit_authors", "dataset", "pairs", "localize"}
_TAKEN |= {"gate", "patch", "fit", "tabulate", "summarize", "image", "index", "explorer", "scorecard", "report"}
_YIELDING = {
    "compare",
    "training_curve",
    "subspaces",
}  # a user's plugin or scan may have had the name first, and keeps it


@cache
def _built_in() -> list[Experiment]:
    names = (module.name for module in iter_modules([str(PACKAGE / "experiments")]))
    experiments = [import_module(f"bindlib.experiments.{name}").EXPERIMENT for name in names]
    bundled = sorted((HOME / "workflow" / "plugins").glob("*.py"))
    experiments += [load_plugin(str(path), path.read_text(encoding="utf-8"), Neighbours()) for path in bundled]
    return sorted(experiments, key=lambda experiment: experiment.figures[0].rank)


class Catalogue:
    def __init__(
        self, plugins: Mapping[str, str] | None = None, neighbours: Mapping[str, Neighbours] | None = None
    ) -> None:
        """`plugins` holds each file's source, by its path."""
        self.experiments: dict[str, Experiment] = {}
        self.figures: dict[str, Figure] = {}
        self.needs: dict[str, dict[str, list[Analysis]]] = {}  # figure → experiment → its analyses
        self.kinds = dict(KINDS)
        self.of_plugins: set[str] = set()  # the figures of the user's plugins
        self.broken: dict[str, str] = {}  # the names in a plugin that failed → why
        for experiment in _built_in():
            self._add(experiment)
        for path, source in (plugins or {}).items():
            try:
                experiment = load_plugin(path, source, (neighbours or {}).get(path, Neighbours()))
                self._add(self._checked(experiment, path))
                self.of_plugins |= {figure.name for figure in experiment.figures}
            except BindlibError as error:
                stem = re.sub(r"\W", "_", Path(path).stem)
                names = [name for name in (stem, *names_in(source)) if name not in {*self.figures, *_TAKEN}]
                self.broken |= dict.fromkeys(names or [f"plugin_{len(self.broken)}"], str(error))
        self.figures = dict(sorted(self.figures.items(), key=lambda item: item[1].rank))

    def add_figure(self, figure: Figure, needs: dict[str, list[Analysis]]) -> None:
        self.figures[figure.name], self.needs[figure.name] = figure, needs

    def require_free(self, name: object, where: str) -> None:
        if not isinstance(name, str) or not re.fullmatch(rf"[a-z][a-z0-9_]{{0,{MAX_NAME - 1}}}", name):
            raise BindlibError(f"{where} has the name {name!r}. Use up to {MAX_NAME} small letters, digits and _.")
        if name in _YIELDING and self.experiments.get(name) in _built_in():
            del self.experiments[name], self.figures[name], self.needs[name]
            self.kinds.pop(name, None)
        if name in {*self.figures, *self.experiments, *self.kinds, *_TAKEN}:
            raise BindlibError(f"{where} has the name {name!r}, which is taken. Choose another.")

    def _add(self, experiment: Experiment) -> None:
        name = experiment.name
        self.experiments[name] = experiment
        if experiment.design and experiment.cost:
            self.kinds[name] = Kind(name, experiment.design, experiment.cost, code_of(experiment.design))
        for figure in experiment.figures:
            own = [item if isinstance(item, Analysis) else Analysis(item) for item in figure.tables]
            needs = {name: own} | {other: list(analyses) for other, analyses in figure.also.items()}
            self.add_figure(replace(figure, tables=own), needs)

    def _checked(self, experiment: Experiment, path: str) -> Experiment:
        for name in (experiment.name, *(figure.name for figure in experiment.figures)):
            self.require_free(name, f"The plugin {path}")
        if bool(experiment.design) != bool(experiment.cost):
            raise BindlibError(f"The plugin {path} must give `design` and `cost` together. Add the other.")
        others = {other for figure in experiment.figures for other in (*figure.also, *figure.beside)}
        if unknown := others - self.experiments.keys():
            raise BindlibError(f"The plugin {path} draws on {min(unknown)!r}, which is no experiment before it.")
        return experiment
