"""The terms that may be added to Equation 2. Each has one weight, which starts at no influence."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bindlib.analysis.cell_means import (
    Cells,
    Means,
    Split,
)
from bindlib.analysis.mixture_model import L, Model, OfCells, P, R, Term, at
from bindlib.analysis.mixture_training import Fit, train
from bindlib.store.specs import FitSettings

MAX_TERMS = 6
# A term must remove this share of the validation JSD, and this many bits, which is above Adam's jitter.
_MIN_SHARE, _MIN_BITS = 0.01, 1e-4
_TRIAL_EPOCHS = 100


class Further(NamedTuple):
    label: str
    term: Term | None  # None for the original's own answer, which mixes probabilities and not logits

    def added_to(self, model: Model) -> Model:
        return replace(model, terms=(*model.terms, self.term)) if self.term else replace(model, no_effect=True)

    def weight_in(self, fit: Fit) -> np.ndarray:
        """[sample]"""
        if self.term:
            return fit.parameters[:, fit.model.places[self.term].start]
        return fit.model.no_effect_share(fit.parameters)


def _agree(one: int, other: int) -> OfCells:
    return lambda cells: cells.indices[[one]] == cells.indices[other]


def _near(one: int, other: int) -> OfCells:
    """1 for neighbours, and half as much with each further step. Indices that agree have their own term."""

    def nearness(cells: Cells) -> np.ndarray:
        distance = np.abs(cells.indices[[one]] - cells.indices[other]).astype(np.float32)
        return (distance > 0) * 0.5 ** (distance - 1)

    return nearness


def _at_end(end: int) -> OfCells:
    return lambda cells: cells.one_hots[P, [end]]


def _in_middle(cells: Cells) -> np.ndarray:
    """A parabola in i_P: 0 at both ends, and 1 halfway."""
    place = cells.indices[[P]].astype(np.float32) / (cells.n - 1)
    return 4 * place * (1 - place)


def _answers(cells: Cells) -> np.ndarray:
    return np.arange(cells.n, dtype=np.float32)[:, None]


def _beside(mechanism: int) -> OfCells:
    return lambda cells: np.abs(_answers(cells) - cells.indices[mechanism]) == 1


def choose_terms(
    fit: Fit, terms: dict[str, Further], means: Means, split: Split, settings: FitSettings, seed: int
) -> dict[str, Fit]:
    """Forward selection on the validation cells: each chosen term, with the fit of all up to it.

    Short trials from the last fit rank the terms. The winner is then trained afresh, as Equation 2 was, so
    that it gains nothing from longer training.
    """
    brief, chosen = replace(settings, max_epochs=min(settings.max_epochs, _TRIAL_EPOCHS)), dict[str, Fit]()
    while len(chosen) < MAX_TERMS:
        trials = {
            name: train(further.added_to(fit.model), means, split, brief, seed, start=fit.parameters[0])
            for name, further in terms.items()
            if name not in chosen
        }
        winner = min(trials, key=lambda name: trials[name].validation[0])
        longer, loss = train(trials[winner].model, means, split, settings, seed), fit.validation[0]
        if loss - longer.validation[0] < max(_MIN_SHARE * loss, _MIN_BITS):
            break
        chosen[winner] = fit = longer
    return chosen


FURTHER = {
    "lexical_near_positional": Further("lexical, when i_L is near i_P", Term(at(L), _near(L, P))),
    "lexical_near_reflexive": Further("lexical, when i_L is near i_R", Term(at(L), _near(L, R))),
    "reflexive_near_positional": Further("reflexive, when i_R is near i_P", Term(at(R), _near(R, P))),
    "reflexive_near_lexical": Further("reflexive, when i_R is near i_L", Term(at(R), _near(R, L))),
    "positional_near_lexical": Further("positional, when i_P is near i_L", Term(None, _near(P, L))),
    "positional_near_reflexive": Further("positional, when i_P is near i_R", Term(None, _near(P, R))),
    "lexical_is_positional": Further("their answer, when i_L = i_P", Term(at(L), _agree(L, P))),
    "reflexive_is_positional": Further("their answer, when i_R = i_P", Term(at(R), _agree(R, P))),
    "lexical_is_reflexive": Further("their answer, when i_L = i_R", Term(at(L), _agree(L, R))),
    "lexical_in_middle": Further("lexical, when i_P is in the middle", Term(at(L), _in_middle)),
    "reflexive_in_middle": Further("reflexive, when i_P is in the middle", Term(at(R), _in_middle)),
    "positional_in_middle": Further("positional, when i_P is in the middle", Term(None, _in_middle)),
    "positional_first": Further("the first group, when i_P is first", Term(at(P), _at_end(0))),
    "positional_last": Further("the last group, when i_P is last", Term(at(P), _at_end(-1))),
    "positional_spike": Further("a spike at i_P", Term(at(P))),
    "before_positional": Further("all groups before i_P", Term(lambda cells: _answers(cells) < cells.indices[P])),
    "beside_lexical": Further("the neighbours of i_L", Term(_beside(L))),
    "beside_reflexive": Further("the neighbours of i_R", Term(_beside(R))),
    "first_group": Further("the first group, always", Term(lambda cells: _answers(cells) == 0)),
    "last_group": Further("the last group, always", Term(lambda cells: _answers(cells) == cells.n - 1)),
    "own_answer": Further("the original's own answer (a share)", None),
}
