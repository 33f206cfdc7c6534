"""Studies made as Snakemake makes them: overlays on config.yaml."""

from pathlib import Path

from snakemake.utils import update_config

from bindlib.study.catalogue import Catalogue
from bindlib.study.overlays import read_overlay
from bindlib.study.study import read_study

ROOT = Path(__file__).parent.parent
PRESETS = ROOT / "workflow" / "presets"
BUILT_IN = Catalogue()
FIGURES = BUILT_IN.figures


def study(*overlays):
    config = read_overlay(ROOT / "config.yaml")
    for overlay in overlays:
        update_config(config, overlay if isinstance(overlay, dict) else read_overlay(overlay))
    return read_study(config)
