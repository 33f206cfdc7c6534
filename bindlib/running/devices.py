"""Give a job its GPUs, and share them among its processes. All of this comes before torch is imported."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from bindlib.errors import BindlibError
from bindlib.study.jobs import StudyModel

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_held: list[FileLock] = []  # until this process ends, however it ends


def visible_gpus() -> list[str]:
    if _VISIBLE in os.environ:
        return [name for name in os.environ[_VISIBLE].split(",") if name not in ("", "-1", "NoDevFiles")]
    if not shutil.which("nvidia-smi"):
        return []
    listed = subprocess.run(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True)
    return listed.stdout.split() if listed.returncode == 0 else []


def reserve(model: StudyModel, count: int) -> None:
    """Wait for `count` GPUs that no other job of this user holds, and hide the rest."""
    gpus = visible_gpus()
    if len(gpus) < count:
        _require_cpu_allowed(model, count, len(gpus))
        os.environ[_VISIBLE] = ""
        return
    # Each SLURM allocation numbers its own GPUs from 0.
    folder = Path(tempfile.gettempdir(), f"bindlib-gpus-{os.getuid()}", os.environ.get("SLURM_JOB_ID", "local"))
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "queue"):  # one job collects at a time, so two never wait for each other's
        taken = _collect({gpu: FileLock(folder / gpu.replace("/", "-")) for gpu in gpus}, count)
    _held.extend(taken.values())
    os.environ[_VISIBLE] = ",".join(taken)


def is_launched() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def placement(model: StudyModel) -> tuple[str, dict[str, Any]]:
    """The device of this process's copy of the model, and the device map that spreads it, if one does."""
    if not model.gpus:
        return "mps" if model.config.compute.apple_gpu else "cpu", {}
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # for the whole job, an analysis's own arithmetic included
    if not is_launched():
        reserve(model, model.gpus_per_copy)
    import torch

    if (found := torch.cuda.device_count()) < model.gpus_per_copy:
        _require_cpu_allowed(model, model.gpus_per_copy, found)
        return "cpu", {}
    if model.config.compute.allow_cpu and not torch.cuda.is_available():  # as with a driver that is too old
        return "cpu", {}
    # A rank sees only its own GPUs, and transformers would read a bare "cuda" as the rank's number.
    return "cuda:0", {"device_map": "balanced"} if model.gpus_per_copy > 1 else {}


def launch(model: StudyModel, processes: int, arguments: Sequence[str]) -> None:
    """Run this script again under accelerate, once per copy of the model. A dead rank ends them all."""
    reserve(model, processes * model.gpus_per_copy)
    threads = max(1, int(os.environ.get("OMP_NUM_THREADS", processes)) // processes)
    # A scheduler's MPI variables would give accelerate another world size than its own launcher's.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PMI_", "OMPI_"))}
    environment |= {"OMP_NUM_THREADS": str(threads), "GLOO_SOCKET_IFNAME": "lo"}
    options = f"--multi_gpu --num_processes {processes} --num_machines 1 --main_process_port 0 --gpu_ids all"
    options += " --mixed_precision no --dynamo_backend no"
    command = [sys.executable, "-m", "accelerate.commands.launch", *options.split(), *sys.argv, *arguments]
    if status := subprocess.run(command, env=environment).returncode:
        raise BindlibError(
            f"A process of this job failed (status {status}), as said above. Finished replicates are kept."
        )


def join(model: StudyModel, processes: int) -> int:
    """In a launched process: keep only this rank's GPUs in sight, and return the rank."""
    first = int(os.environ["LOCAL_RANK"]) * model.gpus_per_copy
    os.environ[_VISIBLE] = ",".join(visible_gpus()[first : first + model.gpus_per_copy])
    from accelerate import PartialState

    state = PartialState(cpu=True, backend="gloo")  # the ranks exchange no tensors; unasked, it would prefer MPI
    if state.num_processes != processes:
        raise BindlibError(f"{processes} processes were launched, but accelerate counts {state.num_processes}.")
    return state.process_index


def _collect(locks: dict[str, FileLock], count: int) -> dict[str, FileLock]:
    taken = {}
    while True:
        for gpu, lock in locks.items():
            with suppress(Timeout):
                lock.acquire(blocking=False)
                taken[gpu] = lock
            if len(taken) == count:
                return taken
        time.sleep(0.5)


def _require_cpu_allowed(model: StudyModel, count: int, found: int) -> None:
    if not model.config.compute.allow_cpu:
        raise BindlibError(
            f"{model.name} asks for {count} GPU(s), but this job finds {found} that torch can use. Run it "
            "where there are enough, lower `gpus`, or set `compute.allow_cpu: true`."
        )
