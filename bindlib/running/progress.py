"""Show how far a model's work has come."""

import sys
import time
from collections.abc import Iterator, Sequence


def counted(groups: Sequence[Sequence[int]], what: str, unit: str, as_bar: bool) -> Iterator[Sequence[int]]:
    """As a bar in a terminal or a notebook. Otherwise in whole lines, which read well in a cluster's log."""
    total, done, started = sum(map(len, groups)), 0, time.monotonic()
    if as_bar and (sys.stderr.isatty() or "ipykernel" in sys.modules):
        from tqdm import tqdm

        with tqdm(desc=what, total=total, unit=f" {unit}") as bar:
            for group in groups:
                yield group
                bar.update(len(group))
        return
    for group in groups:
        yield group
        done, seconds = done + len(group), time.monotonic() - started
        left = f", about {seconds / done * (total - done):.0f} s left" if done < total else ""
        print(f"{what}: {done} of {total} {unit} in {seconds:.0f} s{left}", file=sys.stderr, flush=True)
