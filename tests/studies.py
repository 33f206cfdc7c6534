"""Studies made as Snakemake makes them: overlays on config.yaml."""

from pathlib import Path

import yaml
from snakemake.utils import update_config

from bindlib.study.study import read_study

ROOT = Path(__file__).parent.parent
PRESETS = ROOT / "workflow" / "presets"


def study(*overlays):
    config = yaml.safe_load((ROOT / "config.yaml").read_text())
    for overlay in overlays:
        update_config(config, overlay if isinstance(overlay, dict) else yaml.safe_load(overlay.read_text()))
    return read_study(config)
