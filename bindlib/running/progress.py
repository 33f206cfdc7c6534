"""Show how far a model's work has come."""

import sys
import time
from collections.abc import Iterator, Sequence


def counted(items: Sequence[int], what: str, unit: str, as_bar: bool) -> Iterator[int]:
    """As a bar in a terminal or a notebook. Otherwise in whole lines, which read well in a cluster's log."""
    if as_bar and (sys.stderr.isatty() or "ipykernel" in sys.modules):
        from tqdm import tqdm

        yield from tqdm(items, what, unit=f" {unit}")
        return
    started = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        seconds = time.monotonic() - started
        left = f", about {seconds / done * (len(items) - done):.0f} s left" if done < len(items) else ""
        print(f"{what}: {done} of {len(items)} {unit} in {seconds:.0f} s{left}", file=sys.stderr, flush=True)
