"""Every experiment and figure that a study can ask for: the built-in ones and its plugins'. Rules come from here."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from difflib import get_close_matches
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

from bindlib.designs import KINDS
from bindlib.designs.kind import Kind
from bindlib.errors import BindlibError
from bindlib.store.text import read_text
from bindlib.study.code import PACKAGE, code_of
from bindlib.study.config import choose_from
from bindlib.study.experiment import Analysis, Experiment, Figure
from bindlib.study.neighbours import Neighbours
from bindlib.study.plugins import by_line, load_plugin, names_in

MAX_NAME = 60
_EXPERIMENTS = PACKAGE / "experiments"
_TYPOS = 2.5  # a name that differs from another in fewer letters is taken for a typo
# The other rules, and the report's own pages.
_TAKEN = {"all", "everything", "fetch", "fetch_model", "dataset", "localize", "gate", "patch", "fit", "tabulate"}
_TAKEN |= {"image", "index", "explorer", "scorecard", "report"}


@cache
def _built_in() -> tuple[list[Experiment], dict[str, str]]:
    """Those that can be imported, and for each name in the others why it cannot."""
    experiments, broken = [], dict[str, str]()
    for _, name, is_folder in iter_modules([str(_EXPERIMENTS)]):
        file = _EXPERIMENTS / name / "experiment.py" if is_folder else _EXPERIMENTS / f"{name}.py"
        try:
            with by_line(str(file)):
                experiments.append(
                    import_module(f"bindlib.experiments.{name}{'.experiment' if is_folder else ''}").EXPERIMENT
                )
        except BindlibError as error:
            sources = map(read_text, file.parent.glob("*.py") if is_folder else [file])
            broken |= dict.fromkeys([name, *names_in("".join(sources))], str(error))
    return sorted(experiments, key=lambda experiment: experiment.figures[0].rank), broken


def own_kinds(experiment: str) -> list[Kind]:
    """A built-in experiment's, without importing its tables or plots."""
    has_design = (_EXPERIMENTS / experiment / "design.py").exists()
    return import_module(f"bindlib.experiments.{experiment}.design").KINDS if has_design else []


class Catalogue:
    def __init__(
        self, plugins: Mapping[str, str] | None = None, neighbours: Mapping[str, Neighbours] | None = None
    ) -> None:
        """`plugins` holds each file's source, by its path."""
        built_in, broken = _built_in()
        self.experiments: dict[str, Experiment] = {}
        self.figures: dict[str, Figure] = {}
        self.needs: dict[str, dict[str, list[Analysis]]] = {}  # figure → experiment → its analyses
        self.of_plugins: set[str] = set()  # the figures of the user's plugins
        self.broken = dict(broken)  # the names in a file that failed → why
        self.unimportable = set(broken)  # those of them that are built in
        for experiment in built_in:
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
        kinds = (kind.name for experiment in self.experiments.values() for kind in experiment.kinds)
        if name in {*self.figures, *self.experiments, *KINDS, *kinds, *_TAKEN}:
            raise BindlibError(f"{where} has the name {name!r}, which is taken. Choose another.")

    def note_absent(self, names: Iterable[str]) -> None:
        """A config may list an experiment whose file is gone, which stops only that. A typo is refused."""
        known = [*self.experiments, *self.broken]
        for name in (name for name in names if name not in known):
            fault = f"There is no setting `experiments.{name}`. {choose_from(name, known)}"
            is_close = get_close_matches(name, known, cutoff=max(0.7, 1 - _TYPOS / max(len(name), 1)))
            if is_close or name in {*self.figures, *_TAKEN} or not name.isidentifier():
                raise BindlibError(fault)
            self.broken[name] = fault

    def _add(self, experiment: Experiment) -> None:
        name = experiment.name
        if experiment.design and experiment.cost:
            kind = Kind(name, experiment.design, experiment.cost, code_of(experiment.design))
            experiment = replace(experiment, kinds=[kind])
        self.experiments[name] = experiment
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
