"""The check in every job: some rows of the fast path, as they came out of their full batch, against whole passes."""

import numpy as np

from bindlib.engine.limits import Inexact
from bindlib.engine.model import Model
from bindlib.engine.reference import run_reference
from bindlib.engine.rows import NONE, Readings, Record, Rows, blank_readings

# How far the two paths may differ, as a share of the largest value compared (or of 1, if that is more).
TOLERANCES = {"float32": 1e-4, "float16": 2e-2, "bfloat16": 1e-1}

# In half precision that is more than most patches do, so their effects are compared too.
_ROWS_A_ROUND, _ROUNDS, _ENOUGH_MOVED = 8, 2, 4
_DRIFTS = 4  # an effect, or an error, counts if it is this many times the drift between the paths' clean runs
_SHARE = 0.15  # of the effect, which an error must exceed too: a larger effect has more drift


class _WholePasses:
    """The reference's readings of the rows that have been asked for. None is run twice."""

    def __init__(self, model: Model, tokens: np.ndarray, rows: Rows) -> None:
        self.model, self.tokens, self.rows = model, tokens, rows
        self.readings, self.is_run = blank_readings(rows), np.zeros(len(rows), bool)

    def including(self, wanted: np.ndarray) -> Readings:
        if len(new := np.unique(wanted[~self.is_run[wanted]])):
            found = run_reference(self.model, self.tokens, self.rows[new])
            self.readings.logits[new], self.is_run[new] = found.logits, True
            for row, values in zip(new, found.values, strict=True):
                self.readings.values[row] = values
        return self.readings


def compare(model: Model, tokens: np.ndarray, rows: Rows, readings: Readings, interventions: int) -> float:
    """The largest difference found. After the interventions come the originals' clean runs."""
    clean = np.zeros(len(tokens), np.int64)
    clean[rows.prompt[interventions:]] = np.arange(interventions, len(rows))
    twin = clean[rows.prompt]  # each row's clean run
    effects = _centred(rows, readings.logits) - _centred(rows, readings.logits)[twin]
    lengths = (tokens != NONE).sum(axis=1)
    length = np.maximum(lengths[rows.prompt], np.where(rows.source != NONE, lengths[rows.source], 0))

    kinds, latest = _kinds(rows), rows.layer.max(axis=1, initial=NONE)
    is_edited = rows.first_touched <= rows.last
    groups = [np.flatnonzero((kinds == kind).all(axis=1)) for kind in np.unique(kinds, axis=0)]
    moves, is_half = _size(effects), model.spec.dtype != "float32"
    moving = [alike for alike in groups if is_half and rows.record[alike[0]] == Record.LOGITS and is_edited[alike[0]]]
    moving = [alike[np.argsort(-moves[alike])] for alike in moving]
    is_needed = np.zeros(len(rows), bool)
    for most in (alike[:_ENOUGH_MOVED] for alike in moving):
        is_needed[most] = is_needed[twin[most]] = True
    # The longest prompt, then the largest effect, then the latest layer, and then a row that is run anyway.
    preference = np.stack([is_needed, latest, moves.round(2), length])
    chosen = [alike[np.lexsort(preference[:, alike])[-1]] for alike in groups]

    whole = _WholePasses(model, tokens, rows)
    expected = whole.including(np.r_[chosen, np.flatnonzero(is_needed)])
    errors = [_compare_values(model, rows, readings, expected, row) for row in chosen]
    for alike in moving:
        _compare_effects(whole, readings, alike, twin)
    return max(errors)


def _kinds(rows: Rows) -> np.ndarray:
    """[row, trait]: rows that agree in all take the same ways through the engine."""
    kinds = rows.kind
    having = [(kinds == kind).any(axis=1) for kind in np.unique(kinds[rows.edits])]
    counts = [some.sum(axis=1).clip(max=2) for some in (rows.edits, rows.cuts)]  # none, one or several
    return np.stack([rows.record, rows.normalized, rows.diverges, *counts, *having], axis=1)


def _compare_values(model: Model, rows: Rows, readings: Readings, expected: Readings, row: int) -> float:
    def recorded(found: Readings) -> np.ndarray:
        logits, values = found.logits[row, (rows.scored[row] != NONE) & is_scored], found.values[row]
        return logits if values is None else np.r_[logits, values.ravel()]

    is_scored = rows.record[row] == Record.LOGITS
    ours, theirs = recorded(readings), recorded(expected)
    error = float(np.abs(ours - theirs).max())
    if not error <= TOLERANCES[model.spec.dtype] * max(1, np.abs(theirs).max()):
        raise Inexact(model, f"on a prompt of {rows.last[row] + 1} tokens it is {error:.2g} off a whole pass")
    return error


def _candidates(by_move: np.ndarray) -> np.ndarray:
    """In turn a row that moved most and one at random: a patch that was skipped does not seem to move."""
    in_turn = np.c_[by_move, np.random.default_rng(0).permutation(np.sort(by_move))].ravel()
    return in_turn[np.sort(np.unique(in_turn, return_index=True)[1])][: _ROWS_A_ROUND * _ROUNDS]


def _compare_effects(whole: _WholePasses, readings: Readings, by_move: np.ndarray, twin: np.ndarray) -> None:
    """Patched minus clean, on rows that moved on either path. `by_move` begins with those that moved most.

    Rounding can send a single row far, as when it picks another expert. A fault in the patch moves most of them.
    """
    # These are half of the first round. If they agree whatever the drift, the other half cannot outvote them.
    effects, errors, drift = _effects(whole, readings, by_move[:_ENOUGH_MOVED], twin)
    if ((effects > _DRIFTS * drift) & (errors <= _SHARE * effects)).sum() == _ENOUGH_MOVED:
        return
    candidates = _candidates(by_move)
    for stop in range(_ROWS_A_ROUND, len(candidates) + _ROWS_A_ROUND, _ROWS_A_ROUND):
        effects, errors, drift = _effects(whole, readings, candidates[:stop], twin)
        if (moved := effects > _DRIFTS * drift).sum() >= _ENOUGH_MOVED:
            break
    errors = errors[moved]
    if (errors > np.maximum(_DRIFTS * drift, _SHARE * effects[moved])).sum() > max(1, len(errors) / 2):
        raise Inexact(
            whole.model,
            f"its patches' effects are {np.median(errors):.2g} off those of whole passes, in logits, where "
            f"{whole.model.spec.dtype} explains {drift:.2g}",
        )


def _effects(
    whole: _WholePasses, readings: Readings, sample: np.ndarray, twin: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Each row's effect on the path where it is larger, the paths' difference in it, and their drift on clean runs."""
    expected = whole.including(np.r_[sample, twin[sample]])
    ours, theirs, our_clean, their_clean = (
        _centred(whole.rows[some], path.logits[some])
        for some in (sample, twin[sample])
        for path in (readings, expected)
    )
    drift = max(float(np.median(_size(our_clean - their_clean))), _least_drift(whole.model, their_clean))
    effects = np.maximum(_size(ours - our_clean), _size(theirs - their_clean))
    return effects, _size((ours - our_clean) - (theirs - their_clean)), drift


def _least_drift(model: Model, clean: np.ndarray) -> float:
    """Two clean runs may by chance round alike, though the patched ones do not."""
    return (2**-8 if model.spec.dtype == "bfloat16" else 2**-11) * float(np.median(_size(clean)))


def _centred(rows: Rows, logits: np.ndarray) -> np.ndarray:
    """The candidates' logits less their mean, which no probability depends on. Zero where there is none."""
    logits = logits[:, : rows.candidates.shape[1]]
    given = ~np.isnan(logits)
    mean = np.nansum(logits, axis=1, keepdims=True) / given.sum(axis=1, keepdims=True).clip(1)
    return np.where(given, logits - mean, 0)


def _size(differences: np.ndarray) -> np.ndarray:
    return np.abs(differences).max(axis=1)
