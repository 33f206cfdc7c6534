"""How fast each model has run here, so that `plan` and a build can say how long the rest will take."""

from contextlib import suppress
from pathlib import Path

from bindlib.errors import BindlibError
from bindlib.store.files import read_record, write_record
from bindlib.store.specs import digest
from bindlib.study.jobs import StudyModel

_RATES = Path(".snakemake", "bindlib-rates")  # not among the results, which may move to another machine
_KEPT = 0.95  # of the earlier measurements' weight, at each new one


def note_rate(model: StudyModel, tokens: float, seconds: float) -> None:
    """`tokens` is the plan's own estimate of the work, so that its bias cancels."""
    earlier = {"tokens": 0.0, "seconds": 0.0} | _measured(model)
    totals = {"tokens": _KEPT * earlier["tokens"] + tokens, "seconds": _KEPT * earlier["seconds"] + seconds}
    with suppress(BindlibError):  # no job fails for an estimate
        write_record(_path(model), totals)


def seconds_per_token(model: StudyModel) -> float | None:
    """With all of the model's copies at work. None until it has run here in this dtype, on this kind of device."""
    measured = _measured(model)
    return measured["seconds"] / measured["tokens"] / model.copies if measured.get("tokens") else None


def _measured(model: StudyModel) -> dict[str, float]:
    with suppress(OSError, BindlibError):
        return read_record(_path(model))
    return {}


def _path(model: StudyModel) -> Path:
    spec = model.spec
    return _RATES / f"{digest(spec.origin, spec.dtype, spec.engine, spec.options, model.gpus_per_copy)}.json"
