"""Sort a scan's pairs into layouts: those whose prompts are equally long, and have the same marks.

Without marks, they must first differ at the same token.
"""

from collections.abc import Sequence
from os.path import commonprefix

import pyarrow as pa

from bindlib.tasks.marks import located
from bindlib.tasks.pairs import Pair
from bindlib.tasks.tokens import Tokenization

LAYOUTS = pa.schema({"layout": pa.int32(), "pair": pa.list_(pa.int32()), "tokens": pa.list_(pa.string())})


def layouts_of(pairs: Sequence[Pair], tokenization: Tokenization) -> pa.Table:
    """Each layout in the order of its first pair, with its pairs' numbers and its first original's tokens.

    If there are several, a last row has no layout and no pairs. It labels the positions from the end, which are pooled:
    by the token that all originals have there, or else by null.
    """
    members: dict[tuple[object, ...], list[int]] = {}
    firsts: list[list[int]] = []
    common: list[int | None] = []  # from the last token backwards
    for number, pair in enumerate(pairs):
        original, counterfactual = tokenization.encode(pair.prompts)
        marks = tuple(located(pair.marks, pair.prompts, tokenization).items())
        layout = len(original), len(counterfactual), marks or len(commonprefix([original, counterfactual]))
        if layout not in members:
            firsts.append(original)
        members.setdefault(layout, []).append(number)
        so_far = common if number else original[::-1]
        common = [token if token == other else None for token, other in zip(original[::-1], so_far, strict=False)]
    rows: list[dict[str, object]] = [
        {"layout": at, "pair": numbers, "tokens": tokenization.names(first)}
        for at, (numbers, first) in enumerate(zip(members.values(), firsts, strict=True))
    ]
    if len(rows) > 1:
        ending = [None if token is None else tokenization.text([token]) for token in reversed(common)]
        rows.append({"layout": None, "pair": [], "tokens": ending})
    return pa.Table.from_pylist(rows, LAYOUTS)
