import os
import shlex
import shutil
import subprocess
from pathlib import Path

from tests.needs import require
from tests.studies import ROOT
from tests.workflow.project import Project

TOKEN = "hf_standInForAToken"
THREADS = min(os.cpu_count() + 1, 32)  # more than the login node has, as far as the test's node allows

# bash reads this before each rule's command. It notes what every job was given, and makes the trouble.
HOOK = r"""
[[ $BASH_EXECUTION_STRING =~ scripts/([a-z]+)\.py ]] || return 0
script=${BASH_REMATCH[1]}
[[ $BASH_EXECUTION_STRING == */models/broken/* ]] && exit 1
[[ $SLURM_JOB_ID ]] || return 0

echo "$script gpus=$CUDA_VISIBLE_DEVICES $(squeue --noheader --job "$SLURM_JOB_ID" --format '%C %m %l')" >>queued
echo 'seed: 1' >>mine.yaml
if [[ $script == patch && ! -e cancelled ]]; then # once it has stored over half of its two runs
    touch cancelled
    (
        until [[ $(ls results/runs/tiny/*/crossed-*/*.parquet 2>/dev/null | wc -l) -gt 42 ]]; do sleep 0.05; done
        stat -c '%n %y' results/runs/tiny/*/crossed-*/*.parquet >cancelled
        scancel --full --signal KILL "$SLURM_JOB_ID"
        scancel "$SLURM_JOB_ID"
    ) &
fi
"""


def test_a_study_outlasts_a_job_of_two_runs_that_is_killed_midway_a_broken_model_and_an_edited_config(
    tmp_path, monkeypatch
):
    require(shutil.which("slurmctld") and os.geteuid() == 0, "needs SLURM's daemons, and root")
    (tmp_path / "hook.sh").write_text(HOOK)
    monkeypatch.setenv("BASH_ENV", str(tmp_path / "hook.sh"))
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    printed = Project(tmp_path, launcher=[Path(__file__).with_name("with-slurm.sh")]).run(
        *["across_models", "effects_by_position", "mixture_weights", "--profile", ROOT / "workflow/profiles/slurm"],
        *["--slurm-status-command=squeue", "--slurm-init-seconds-before-status-checks=1"],
        *["--slurm-keep-successful-logs", "--verbose"],
        succeeds=False,  # for the broken model
        models={"tiny": {"gpus": 8, "gpus_per_copy": 4}, "broken": {"source": "random:tiny"}},
        experiments={"across_models": [{"models": ["broken"]}], "grid": [{"t_entity": [1, 2], "replicates": 40}]},
        compute={"allow_cpu": True, "threads": THREADS},
    )

    pages = {page.stem for page in tmp_path.glob("results/figures/*.html")}
    assert pages == {"effects_by_position", "mixture_weights"}, printed
    assert (tmp_path / "queued").read_text().splitlines() == [
        f"gate gpus=0,1,2,3 {THREADS} 1000M 10:00",
        f"patch gpus=0,1,2,3,4,5,6,7 {THREADS} 2000M 10:00",
        f"patch gpus=0,1,2,3,4,5,6,7 {THREADS} 4000M 20:00",
        *["analyse gpus= 1 4000M 1:00:00"] * 2,
    ]
    stored = subprocess.getoutput(
        f"cd {shlex.quote(str(tmp_path))}; stat -c '%n %y' results/runs/tiny/*/crossed-*/*.parquet"
    )
    before = set((tmp_path / "cancelled").read_text().splitlines())
    assert before < set(stored.splitlines()) and len(stored.splitlines()) == 80  # none was computed again
    resumed = max(tmp_path.glob("results/logs/patch/tiny/*.log"), key=os.path.getmtime).read_text()
    assert 0 < resumed.count(" replicates in ") <= 80 - len(before)
    assert TOKEN not in printed
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]
