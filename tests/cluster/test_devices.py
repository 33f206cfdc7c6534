"""CUDA_VISIBLE_DEVICES stands in for the GPUs, and a torch that counts them for torch."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import yaml

from bindlib.errors import BindlibError
from bindlib.running import devices
from bindlib.study.study import read_study
from tests.studies import ROOT

VISIBLE = "CUDA_VISIBLE_DEVICES"
# Prints its GPUs once it has them, or "waiting" when it first has to wait, and holds them until its input ends.
HOLDER = f"""
import os, sys, time
from bindlib.running import devices

def wait(seconds):
    print("waiting", flush=True)
    devices.time = time

devices.time = type("clock", (), {{"sleep": wait}})
devices.reserve(None, int(sys.argv[1]))
print(os.environ["{VISIBLE}"], flush=True)
sys.stdin.read()
"""


def model(gpus, gpus_per_copy=1, **compute):
    config = yaml.safe_load((ROOT / "config.yaml").read_bytes())
    config["models"] = {"tiny": {"source": "random:tiny", "gpus": gpus, "gpus_per_copy": gpus_per_copy}}
    config["study"]["models"] = ["tiny"]
    return read_study(config | {"compute": compute}).models["tiny"]


@pytest.fixture(autouse=True)
def machine(monkeypatch, tmp_path):
    """Eight GPUs that no one holds."""
    monkeypatch.setenv(VISIBLE, "0,1,2,3,4,5,6,7")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(devices, "_held", [])
    cuda = SimpleNamespace(device_count=lambda: len(devices.visible_gpus()), is_available=lambda: True)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))


@pytest.fixture
def hold():
    with ExitStack() as stack:

        def start(count):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            holder = stack.enter_context(subprocess.Popen([sys.executable, "-c", HOLDER, str(count)], **pipes))
            stack.callback(holder.kill)
            return holder

        yield start


def said(holder):
    return holder.stdout.readline().strip()


def test_jobs_side_by_side_never_get_the_same_gpu(hold):
    given = [said(holder).split(",") for holder in [hold(3), hold(4), hold(1)]]
    assert list(map(len, given)) == [3, 4, 1]
    assert sorted(gpu for gpus in given for gpu in gpus) == list("01234567")


def test_a_job_waits_for_gpus_and_gets_those_of_one_that_is_killed(hold):
    first = hold(7)
    assert said(first) == "0,1,2,3,4,5,6"
    second = hold(2)
    assert said(second) == "waiting"
    first.kill()
    assert len(set(said(second).split(","))) == 2


def test_eight_gpus_at_two_per_copy_give_four_disjoint_pairs_and_a_device_map(monkeypatch):
    large, pairs = model(8, gpus_per_copy=2), []
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "launched")
    for rank in range(large.copies):
        as_rank(monkeypatch, rank, of=large.copies)
        monkeypatch.setenv(VISIBLE, "7,6,5,4,3,2,1,0")
        assert devices.join(large, large.copies) == rank
        assert devices.placement(large) == ("cuda:0", {"device_map": "balanced"})
        pairs.append(os.environ[VISIBLE])
    assert pairs == ["7,6", "5,4", "3,2", "1,0"]


def test_a_rank_refuses_a_world_of_another_size_than_was_launched(monkeypatch):
    as_rank(monkeypatch, 0, of=1)
    with pytest.raises(BindlibError, match="2 processes were launched, but accelerate counts 1"):
        devices.join(model(2), 2)


def test_a_copy_on_one_gpu_sees_only_that_one_and_has_no_device_map():
    assert devices.placement(model(8)) == ("cuda:0", {})
    assert os.environ[VISIBLE] == "0"


@pytest.mark.parametrize("visible", ["", "-1", "NoDevFiles", "0"])
def test_a_job_that_finds_too_few_gpus_fails_at_once_unless_the_cpu_is_allowed(monkeypatch, visible):
    monkeypatch.setenv(VISIBLE, visible)
    with pytest.raises(BindlibError, match=r"tiny asks for 2 GPU.*allow_cpu"):
        devices.placement(model(2, gpus_per_copy=2))
    assert devices.placement(model(2, gpus_per_copy=2, allow_cpu=True)) == ("cpu", {})


def test_a_torch_without_cuda_fails_a_job_that_has_its_gpu():
    sys.modules["torch"].cuda.device_count = lambda: 0
    with pytest.raises(BindlibError, match="finds 0 that torch can use"):
        devices.placement(model(1))


def test_a_job_that_asks_for_no_gpu_takes_none():
    assert devices.placement(model(0)) == ("cpu", {})
    assert not devices._held


def as_rank(monkeypatch, rank, of):
    state = SimpleNamespace(process_index=rank, num_processes=of)
    monkeypatch.setitem(
        sys.modules, "accelerate", SimpleNamespace(PartialState=lambda cpu, backend: {"gloo": state}[backend])
    )
    monkeypatch.setenv("LOCAL_RANK", str(rank))
