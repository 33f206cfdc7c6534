"""PosSwap, LexSwap and RefSwap (§C, Table 2): patch the last entity of two groups, at one layer."""

import pyarrow as pa

from bindlib.designs.builder import Builder
from bindlib.designs.kind import Cost, Kind, Size
from bindlib.designs.rebind import swapped
from bindlib.errors import BindlibError
from bindlib.store.schemas import with_columns


def swaps(builder: Builder) -> pa.Table:
    """RefSwap at the first target; PosSwap and LexSwap at the last.

    The original asks about one group, and the counterfactual swaps it with another. The swap succeeds if
    the answer moves to that other group, whose index stands in the mechanism's column.
    """
    if builder.design.t_entity == 1:
        kinds = [_swap(builder, "RefSwap", "i_r", keys_move=False, targets_move=True)]
    else:
        kinds = [
            _swap(builder, "PosSwap", "i_p", keys_move=True, targets_move=True),
            _swap(builder, "LexSwap", "i_l", keys_move=True, targets_move=False),
        ]
    return pa.concat_tables(with_columns(rows, layer=layer) for layer in builder.dataset.layers for rows in kinds)


def _swap(builder: Builder, name: str, index: str, keys_move: bool, targets_move: bool) -> pa.Table:
    n, others = builder.n, list(range(builder.n)) * builder.contexts
    originals, counterfactuals, positions, sources = [], [], [], []
    for other in others:
        query = (other + int(builder.rng.integers(1, n))) % n
        keys, targets = builder.draw(n)
        original = builder.ask(builder.context(keys, targets), query)
        keys = swapped(keys, query, other) if keys_move else keys
        targets = swapped(targets, query, other) if targets_move else targets
        counterfactual = builder.ask(builder.context(keys, targets), query)

        # Each last entity takes the state of *the same entity*, which only PosSwap has moved.
        homes = (other, query) if keys_move and targets_move else (query, other)
        written = [builder.entity_tokens(original, group, role=-1) for group in (query, other)]
        read = [builder.entity_tokens(counterfactual, group, role=-1) for group in homes]
        if list(map(len, written)) != list(map(len, read)):
            raise BindlibError(
                f"{name} needs an entity to have as many tokens in every group, but {builder.dataset.task.name} "
                f"breaks that in {builder.prompts[original].text!r}. Put a space before each entity."
            )
        originals.append(original)
        counterfactuals.append(counterfactual)
        positions.append(written[0] + written[1])
        sources.append(read[0] + read[1])
    return builder.rows(
        originals,
        counterfactuals,
        condition=name,
        positions=positions,
        source_positions=sources,
        **{index: others},
    )


def _cost(size: Size) -> Cost:
    pairs = size.contexts * size.n * (1 if size.design.t_entity == 1 else 2)
    return Cost(2 * pairs, pairs * size.layers, pairs * size.length * (2 + size.layers * size.above * 0.7), size.length)


KINDS = [Kind("swaps", swaps, _cost, uses_offsets=False, aligned=True)]
