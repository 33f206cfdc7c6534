"""Collect from the config the settings that a result's page and CSV must show."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from bindlib.store.setups import Setup
from bindlib.study.jobs import StudyModel, Table
from bindlib.study.series import place_of

_SHOWN = {"revision", "engine", "options", "instruction", "system", "template_arguments", "layer", "beyond_context"}


def setup_of(model: StudyModel, commit: str | None, tables: Sequence[Table] = ()) -> Setup:
    config, settings, origin = model.config, model.settings, model.spec.origin
    analysis = {str(table.analysis.settings): asdict(some) for table in tables for some in table.settings}
    judging = config.model_dump(include={"gate", "localization"}, exclude_defaults=True)
    return Setup(
        checkpoint=Path(settings.source).as_posix(),  # `./weights/` and `weights` are one folder
        commit=commit or (origin if origin != settings.source else ""),
        dtype=settings.dtype,
        seed=config.seed,
        others=settings.model_dump(include=_SHOWN, exclude_defaults=True) | judging,
        gate=config.gate.model_dump(),
        analysis=analysis,
        series=place_of(config, model.name),
    )
