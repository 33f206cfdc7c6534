"""Whether a model's weights fit into what a device has left for this process, or must be streamed."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from bindlib.errors import BindlibError
from bindlib.store.specs import ModelSpec, Streaming

_BYTES = {"float32": 4, "bfloat16": 2, "float16": 2}
_BESIDE = 2e9  # for the libraries and a batch
_SLACK = 1.1  # loading, and an allocator's gaps, take a little more than the weights


@dataclass(frozen=True)
class Weights:
    """Counts of numbers."""

    total: int
    streamed: int  # the most at once: two blocks, or a block and the largest matrix outside them

    def memory(self, dtype: str, is_streamed: bool) -> float:
        """The bytes that a job needs on its device."""
        return _SLACK * _BYTES[dtype] * (self.streamed if is_streamed else self.total) + _BESIDE

    def needs(self, dtype: str) -> str:
        whole, streamed = (f"{self.memory(dtype, one) / 1e9:.1f} GB" for one in (False, True))
        return f"about {whole} of memory in {dtype}, or {streamed} if it is streamed"


def must_stream(spec: ModelSpec, weights: Weights | None, device: str, asked: Streaming, can_map: bool) -> bool:
    """Weights that cannot be mapped from their files are streamed from the host's memory, and so must fit there."""
    if asked is False or not weights:
        return asked is True
    needed, room = weights.memory(spec.dtype, is_streamed=False), room_on(device)
    if asked == "auto" and needed <= room:
        return False
    if not can_map and (bare := _BYTES[spec.dtype] * weights.total) > (on_host := room_on("cpu")):
        raise BindlibError(
            f"The weights of {spec.source} take {bare / 1e9:.1f} GB in {spec.dtype}, and the host has "
            f"{on_host / 1e9:.1f} GB left. Only a plain checkpoint, with no adapter, can be streamed from its files: "
            "save it as one, or give it more memory or a smaller dtype."
        )
    if asked == "auto":
        if not can_map and device == "cpu":
            return False
        print(
            f"Note: {spec.source} would need {needed / 1e9:.1f} GB, and {device} has {room / 1e9:.1f} GB left, so its "
            f"blocks are streamed, in about {weights.memory(spec.dtype, is_streamed=True) / 1e9:.1f} GB.",
            file=sys.stderr,
        )
    return True


def room_on(device: str) -> float:
    if device.startswith("cuda"):
        import torch

        return (
            torch.cuda.mem_get_info(device)[0]
            + torch.cuda.memory_reserved(device)
            - torch.cuda.memory_allocated(device)
        )
    return min(psutil.virtual_memory().available, *_under_limits())


def _under_limits() -> list[float]:
    """What `ulimit` leaves, and the control groups of a container or a SLURM job. Cached files make way."""
    process, left = psutil.Process(), [float("inf")]
    if not psutil.LINUX:
        return left
    used = process.memory_info()
    for limit, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
        if (most := process.rlimit(limit)[0]) != psutil.RLIM_INFINITY:
            left.append(most - taken)
    groups = Path("/proc/self/cgroup")
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controller, own = line.split(":", 2)
        limit_file, counted = ("memory.limit_in_bytes", "total_rss") if controller else ("memory.max", "anon")
        for group in (Path(own), *Path(own).parents):
            folder = Path("/sys/fs/cgroup", controller, group.relative_to("/"))
            with suppress(OSError, ValueError, KeyError):  # a group without a limit says "max", or has no such file
                counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                left.append(int((folder / limit_file).read_text()) - int(counts[counted]))
    return left
