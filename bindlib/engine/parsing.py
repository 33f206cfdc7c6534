"""From the tables of prompts and interventions to a matrix of tokens and `Rows`."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bindlib.engine.operations import Operation
from bindlib.engine.rows import INPUTS, NONE, Record, Rows, Standing
from bindlib.errors import BindlibError
from bindlib.store.schemas import BY_HEAD, CUT, EDITS, MODULE, TIMES, TO, build_table, matrix

_BY_HEAD = {name: Record[name.upper()] for name in BY_HEAD}
_SITES = {"residual": Record.STATES, **_BY_HEAD}
_NORMALIZED = ("log_probabilities", "divergences")
_RECORDS = {"states": Record.STATES, "attention": Record.ATTENTION, **_BY_HEAD}
_RECORDS |= dict.fromkeys(("logits", *_NORMALIZED), Record.LOGITS)
_LISTED = pa.unify_schemas([EDITS, pa.schema({"row": pa.int64(), "cut_to": pa.int32()})])


def parse(
    prompts: pa.Table, patches: pa.Table, diagnose: np.ndarray, n_layers: int, basis: np.ndarray | None = None
) -> tuple[np.ndarray, Rows]:
    """The prompts' tokens as [prompt, position], sorted so that those that begin alike are neighbours.

    `basis` is that of every patch of the residual stream which has none of its own.
    """
    tokens = matrix(prompts["token_ids"], NONE)
    order = np.argsort(_as_keys((tokens + 1).astype(">u4")), kind="stable")
    tokens, ids = tokens[order], prompts["prompt_id"].take(order)
    lengths = (tokens != NONE).sum(axis=1)
    prompt, source = (_integers(pc.index_in(patches[name], ids)) for name in ("original_id", "counterfactual_id"))
    is_unknown = (prompt == NONE) | ((source == NONE) & patches["counterfactual_id"].is_valid().to_numpy())
    _refuse({"names a prompt that is not in the table": is_unknown}, np.arange(len(patches)))

    edits, cuts = _listed(patches)
    receives, to_logits = _is(pc.starts_with(edits["site"], TO)), _is(pc.equal(edits["site"], f"{TO}logits"))
    named = pc.if_else(to_logits, "residual", _plain_sites(edits))
    names = pc.unique(pa.chunked_array([*named.chunks, *patches["record"].chunks], pa.string())).drop_null()
    modules = {
        name: Record.SUBMODULE + at for at, name in enumerate(names.filter(pc.starts_with(names, MODULE)).to_pylist())
    }
    sites = _coded(named, _SITES | modules)
    operations, operation = _operations(edits, sites, receives, basis)
    edited, cut = _integers(edits["row"]), _integers(cuts["row"])
    of_edits = {
        "operation": operation,
        "layer": np.where(to_logits, n_layers, _integers(edits["layer"])),
        "positions": _positions(edits, "positions", lengths[prompt[edited]]),
        "source_positions": _positions(edits, "source_positions", lengths[source[edited]]),
    }
    of_cuts = {
        "cut_queries": _positions(cuts, "positions", lengths[prompt[cut]]),
        "cut_keys": _positions(cuts, "cut_keys", lengths[prompt[cut]]),
        "cut_from": _integers(cuts["layer"]).clip(0),
        "cut_to": _integers(cuts["cut_to"]),
    }
    _refuse(_faults(edits, sites, source[edited] != NONE, receives, to_logits, n_layers), edited)
    lacking = of_edits["positions"].shape[1] - of_edits["source_positions"].shape[1]  # so that both have one shape
    of_edits["source_positions"] = np.pad(of_edits["source_positions"], ((0, 0), (0, lacking)), constant_values=NONE)
    rows = Rows(
        operations=operations,
        modules=tuple(name.removeprefix(MODULE) for name in modules),
        prompt=prompt,
        last=lengths[prompt] - 1,
        source=source,
        **_by_row(of_edits, edited, len(patches)),
        **_by_row(of_cuts, cut, len(patches)),
        record=_coded(patches["record"], _RECORDS | modules),
        read_layer=_integers(patches["read_layer"]),
        read_positions=_positions(patches, "read_positions", lengths[prompt]),
        candidates=matrix(prompts["candidate_ids"], NONE)[order][prompt],
        extra_ids=matrix(patches["extra_ids"], NONE),
        diagnose=diagnose,
        normalized=_is(pc.is_in(patches["record"], pa.array(_NORMALIZED))),
        diverges=_is(pc.equal(patches["record"], "divergences")),
        standing=(),
    )
    highest = np.where(rows.record == Record.STATES, n_layers, n_layers - 1)
    is_outside = (rows.record != Record.LOGITS) & ((rows.read_layer < 0) | (rows.read_layer > highest))
    faults = {
        "records nothing that is known": rows.record == NONE,
        f"reads a layer outside 0 to {n_layers - 1}": is_outside,
    }
    _refuse(faults | _faults_within_attention(rows, n_layers), np.arange(len(rows)))
    return tokens, rows


def with_standing(rows: Rows, edits: pa.Table) -> Rows:
    """The same rows, of a model that makes these edits in every pass. One without positions is made at all of them."""
    _refuse({"is a path, which cannot run under standing edits": rows.is_path}, np.arange(len(rows)))
    named = _plain_sites(edits)
    further = [name.removeprefix(MODULE) for name in named.to_pylist() if name.startswith(MODULE)]
    modules = tuple(dict.fromkeys([*rows.modules, *further]))
    sites = _coded(named, _SITES | {MODULE + name: Record.SUBMODULE + at for at, name in enumerate(modules)})
    operations, which = _operations(edits, sites, np.zeros(len(edits), bool), None)
    standing = (
        Standing(operations[at], layer, positions and np.array(positions))
        for at, layer, positions in zip(which, edits["layer"].to_pylist(), edits["positions"].to_pylist(), strict=True)
    )
    return replace(rows, modules=modules, standing=tuple(standing))


def _plain_sites(edits: pa.Table) -> pa.ChunkedArray:
    return pc.replace_substring_regex(edits["site"], f"^({TO}|{TIMES})", "")


def _faults_within_attention(rows: Rows, n_layers: int) -> dict[str, np.ndarray]:
    """Of patterns, and of paths, along which all heads keep their outputs."""
    site, receivers = rows.site, rows.receivers
    is_moved = ((rows.source_positions != NONE) & (rows.source_positions != rows.positions)).any(axis=2)
    is_path, ends = rows.is_path, rows.layer == n_layers
    is_early = ((rows.positions != NONE) & (rows.positions != rows.last[:, None, None])).any(axis=2)
    is_blocked = np.isin(site, (*INPUTS, Record.PATTERN)) & ~receivers
    is_held = np.isin(site, (Record.HEADS, Record.PATTERN)) & receivers
    return {
        "takes a pattern from another position": (is_moved & (site == Record.PATTERN)).any(axis=1),
        "has a path that begins inside attention": is_path & (is_blocked.any(axis=1) | rows.cuts.any(axis=1)),
        "has a path that ends at heads' outputs or patterns": is_held.any(axis=1),
        "has a path but reads no logits": is_path & (rows.record != Record.LOGITS),
        "has a path to the logits that also ends elsewhere": (ends & is_early).any(axis=1)
        | (ends.any(axis=1) & (receivers.sum(axis=1) > 1)),
    }


def _listed(patches: pa.Table) -> tuple[pa.Table, pa.Table]:
    """All edits and all cuts, in the order of their rows. Those of a row's own columns come first."""
    numbers, further = np.arange(len(patches)), patches["edits"].combine_chunks()
    site = pc.if_else(_count(patches["heads"]) > 0, "heads", "residual")
    columns = {name: patches[name] for name in ("layer", "heads", "positions", "source_positions")}
    has_source = patches["counterfactual_id"].is_valid().to_numpy() & further.is_null().to_numpy(False)
    writes = build_table(_LISTED, len(patches), row=numbers, site=site, **columns)
    writes = writes.filter(has_source | (_count(patches["positions"]) + _count(patches["source_positions"]) > 0))
    columns = {"layer": patches["cut_from"], "positions": patches["cut_queries"]}
    columns |= {name: patches[name] for name in ("cut_keys", "cut_to")}
    windows = build_table(_LISTED, len(patches), row=numbers, site=CUT, **columns)
    windows = windows.filter(_integers(patches["cut_from"]) < _integers(patches["cut_to"]))
    columns = dict(zip(EDITS.names, further.flatten().flatten(), strict=True))
    columns |= {"row": np.repeat(numbers, _count(further)), "cut_to": pc.add(columns["layer"], 1)}
    listed = pa.concat_tables([writes, windows, build_table(_LISTED, len(columns["row"]), **columns)]).sort_by("row")
    is_cut = _is(pc.equal(listed["site"], CUT))
    has_edges = (_count(listed["positions"]) > 0) & (_count(listed["cut_keys"]) > 0)
    return listed.filter(~is_cut), listed.filter(is_cut & has_edges)


def _operations(
    edits: pa.Table, sites: np.ndarray, receives: np.ndarray, basis: np.ndarray | None
) -> tuple[tuple[Operation, ...], np.ndarray]:
    """The distinct operations, and which of them each edit is."""
    heads, adds = matrix(edits["heads"], NONE), _is(edits["adds"])
    scales = _is(pc.starts_with(edits["site"], TIMES))
    (vectors, vector), (bases, own) = _arrays(edits["vectors"]), _arrays(edits["basis"])
    _, firsts, which = np.unique(
        _as_keys(np.c_[sites, receives, adds, scales, vector, own, heads]), return_index=True, return_inverse=True
    )
    operations = []
    for at in firsts:
        usual = basis if sites[at] == Record.STATES and vector[at] == NONE and not receives[at] else None
        within = usual if own[at] == NONE else bases[own[at]].T
        chosen = tuple(head for head in heads[at].tolist() if head != NONE)
        given = None if vector[at] == NONE else vectors[vector[at]]
        site, is_pattern = int(sites[at]), bool(sites[at] == Record.PATTERN)
        operations.append(
            Operation(site, chosen, bool(adds[at]), given, within, bool(receives[at]), is_pattern, bool(scales[at]))
        )
    return tuple(operations), which


def _arrays(column: pa.ChunkedArray) -> tuple[list[np.ndarray], np.ndarray]:
    """The distinct matrices in a column of lists of lists, and which of them each row has."""
    arrays: list[np.ndarray] = []
    known: dict[tuple[int, bytes], int] = {}
    which = np.full(len(column), NONE)
    for row in np.flatnonzero(column.is_valid().to_numpy()):
        array = matrix(column[row].values)
        which[row] = known.setdefault((len(array), array.tobytes()), len(arrays))
        if which[row] == len(arrays):
            arrays.append(array)
    return arrays, which


def _faults(
    edits: pa.Table,
    sites: np.ndarray,
    has_source: np.ndarray,
    receives: np.ndarray,
    to_logits: np.ndarray,
    n_layers: int,
) -> dict[str, np.ndarray]:
    """An edit that never fired would look like one that had no effect."""
    written, read, vectors = (_count(edits[name]) for name in ("positions", "source_positions", "vectors"))
    copies, layer = edits["vectors"].is_null().to_numpy(), _integers(edits["layer"])
    is_paired = np.where(copies & ~receives, has_source & (read == written), read == 0) & (written > 0)
    return {
        "does not pair its positions with a counterfactual's": ~is_paired,
        "has neither one vector nor one for each position": (vectors > 1) & (vectors != written),
        f"patches a layer outside 0 to {n_layers - 1}": ((layer < 0) | (layer >= n_layers)) & ~to_logits,
        "gives vectors to the end of a path": receives & ~copies,
        "gives a basis to a pattern": (sites == Record.PATTERN) & (_count(edits["basis"]) > 0),
        "edits no site that is known": sites == NONE,
    }


def _refuse(faults: dict[str, np.ndarray], row: np.ndarray) -> None:
    for fault, where in faults.items():
        if where.any():
            raise BindlibError(f"Intervention {row[where.argmax()]} {fault}.")


def _by_row(listed: dict[str, np.ndarray], row: np.ndarray, count: int) -> dict[str, np.ndarray]:
    """[row, place, …] from arrays whose entries are sorted by their `row`."""
    place = np.arange(len(row)) - np.searchsorted(row, row)
    padded = {name: np.full((count, place.max(initial=NONE) + 1, *one.shape[1:]), NONE) for name, one in listed.items()}
    for name, values in listed.items():
        padded[name][row, place] = values
    return padded


def _positions(table: pa.Table, name: str, lengths: np.ndarray) -> np.ndarray:
    absent, length = np.iinfo(np.int32).min, lengths[:, None]
    given = matrix(table[name], absent).astype(np.int64)
    if ((given != absent) & ((given < -length) | (given >= length))).any():
        raise BindlibError(f"Some {name} lie outside a prompt of {length.min()} tokens. Check `offsets`.")
    return np.where(given == absent, NONE, given % length)


def _coded(column: pa.ChunkedArray, codes: dict[str, int]) -> np.ndarray:
    return np.array([*codes.values(), NONE])[_integers(pc.index_in(column, pa.array(codes)))]


def _is(column: pa.ChunkedArray) -> np.ndarray:
    return column.fill_null(False).to_numpy()


def _count(lists: pa.ChunkedArray | pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def _integers(column: pa.ChunkedArray) -> np.ndarray:
    return column.fill_null(NONE).to_numpy().astype(np.int64)


def _as_keys(rows: np.ndarray) -> np.ndarray:
    """Each row of a matrix as one value, which sorts far quicker."""
    return np.ascontiguousarray(rows).view(f"V{rows.itemsize * rows.shape[1]}").ravel()
