"""A user's way to a first result: a checkpoint on disk, no network, and the GPU if there is one."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from bindlib.running.random_model import random_tokenizer
from bindlib.store.parquet import open_table, read_replicate
from tests.engine.families import DEVICE, hook_loop, logits, model

FAMILIES = ["llama", "gemma2", "gpt_oss"]
JOB = """
import sys
from pathlib import Path

# A bare GPU image lacks these.
sys.modules.update(dict.fromkeys(["polars", "plotly", "snakemake", "sklearn", "scipy", "pydantic", "peft"]))
from bindlib.running import models
from bindlib.running.runner import Runner
from bindlib.store.specs import Design, ModelSpec, Prompting
from bindlib.tasks.files import load_task

device, *folders = sys.argv[1:]
for folder in folders:
    spec = ModelSpec(folder, folder)
    fetched = models.describe(spec)
    model = models.load(spec, fetched.commit, device)
    assert not model.network.use_kernels
    runner = Runner(folder, spec, fetched, lambda: model, results=Path("results"))
    runner.run(runner.dataset(load_task("boxes"), Design("crossed", 4, 2), Prompting("completion"), 2), [0, 1])
"""


def test_saved_checkpoints_load_offline_and_store_true_float32_logits_where_the_environment_turns_tf32_on(tmp_path):
    examined, tokenizer = {family: model(family) for family in FAMILIES}, random_tokenizer()
    for family, one in examined.items():
        one.network.save_pretrained(tmp_path / family)
        tokenizer.save_pretrained(tmp_path / family)
    node = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty"), "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"}
    done = subprocess.run(
        [sys.executable, "-c", JOB, DEVICE, *FAMILIES],
        cwd=tmp_path,
        env=os.environ | node | {"PYTHONPATH": str(Path(__file__).parents[2])},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    for family, one in examined.items():
        (file,) = tmp_path.glob(f"results/runs/{family}/*/*/0001.parquet")
        stored, rows = read_replicate(open_table(file)), np.arange(0, 64, 16)
        np.testing.assert_allclose(logits(stored)[rows], hook_loop(one, stored, rows), atol=1e-4)
