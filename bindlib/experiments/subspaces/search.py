"""Find a subspace for each mechanism: from class means, by gradient descent, or at random."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

if TYPE_CHECKING:
    from bindlib.engine.tail import Tail


SPAN = 8  # random subspaces lie among this many times as many principal components as the highest rank
PART_ROWS, REST_ROWS, LEARNING_RATE = 48, 16, 0.2  # of a training step


@dataclass(frozen=True)
class Draw:
    """One replicate. A pair is a row of (original, counterfactual, i_p, i_l, i_r, i_query), with -1 for no group."""

    replicate: int
    tail: "Tail"
    classes: Sequence[tuple[list[Any], ...]]  # for each prompt with no absent answer: what each mechanism would carry
    tokens: np.ndarray  # [prompt, group]
    pairs: np.ndarray  # whose four indices differ
    lacking: np.ndarray  # pairs whose counterfactual has an absent answer

    def logits(self, layer: int, pairs: np.ndarray, part: Callable[[Any], Any], like: Any = np.asarray) -> Any:
        """Of the original's candidates and the counterfactual's answer, with a `part` of the difference patched."""
        (original, counterfactual, i_p), states = pairs.T[:3], like(self.tail.states(layer))
        tokens = np.c_[self.tokens[original], self.tokens[counterfactual, i_p]]
        return self.tail.logits(
            layer, states[original] + part(states[counterfactual] - states[original]), original, tokens
        )


def draw_of(prompts: pl.DataFrame, tail: "Tail", t_entity: int) -> Draw:
    groups, asked = prompts["groups"].to_list(), prompts["query_group"].to_list()
    targets = [[group[t_entity - 1] for group in some] for some in groups]
    keys = [[[*group[: t_entity - 1], *group[t_entity:]] for group in some] for some in groups]
    plain = [at for at, words in enumerate(targets) if set(words) == set(targets[0])]

    def pair(original: int, counterfactual: int) -> list[int]:
        key, answer = keys[counterfactual][i_p := asked[counterfactual]], targets[counterfactual][i_p]
        i_r = targets[original].index(answer) if answer in targets[original] else -1
        return [original, counterfactual, i_p, keys[original].index(key), i_r, asked[original]]

    every = (pair(original, counterfactual) for original in plain for counterfactual in range(len(groups)))
    pairs = np.array([one for one in every if len(set(one[2:])) == 4]).reshape(-1, 6)
    classes = [([asked[at]], keys[at][asked[at]], [targets[at][asked[at]]]) for at in plain]
    tokens, is_lacking = np.array(prompts["candidate_ids"].to_list()), pairs[:, 4] < 0
    return Draw(prompts["replicate"][0], tail, classes, tokens, pairs[~is_lacking], pairs[is_lacking])


@dataclass(frozen=True)
class Search:
    """For subspaces of the state at one layer. A basis is [hidden, rank], and its first k columns serve for rank k."""

    draws: list[Draw]
    layer: int
    ranks: list[int]
    steps: int
    rng: np.random.Generator

    @property
    def states(self) -> np.ndarray:
        states = np.vstack([draw.tail.states(self.layer)[: len(draw.classes)] for draw in self.draws])
        return states - states.mean(axis=0)

    def random(self) -> np.ndarray:
        """Among the directions in which the states vary most, since one drawn from all would catch next to nothing."""
        span = np.linalg.svd(self.states, full_matrices=False)[2][: SPAN * max(self.ranks)].T
        return span @ np.linalg.qr(self.rng.normal(size=(span.shape[1], max(self.ranks))))[0].astype(np.float32)

    def class_means(self, mechanism: int, is_shuffled: bool = False) -> np.ndarray:
        """The principal directions of a signal's class means, adjusted for the other two signals by least squares."""
        classes, blocks = [own for draw in self.draws for own in draw.classes], []
        for signal in zip(*classes, strict=True):
            names = sorted({name for own in signal for name in own})
            blocks.append(np.array([[name in own for name in names] for own in signal], np.float32))
        blocks = [block - block.mean(axis=0) for block in blocks]
        states = self.rng.permutation(self.states) if is_shuffled else self.states
        effects = np.linalg.lstsq(np.hstack(blocks), states, rcond=1e-4)[0]
        own = np.split(effects, np.cumsum([block.shape[1] for block in blocks]))[mechanism]
        _, sizes, directions = np.linalg.svd(blocks[mechanism] @ own, full_matrices=False)
        return directions[sizes > 1e-4 * sizes[0]][: max(self.ranks)].T

    def learned(self, mechanism: int, is_shuffled: bool = False) -> np.ndarray:
        """Distributed alignment search, from the class means. Each row trains one of the ranks."""
        import torch

        start = np.hstack([self.class_means(mechanism, is_shuffled), self.random()])[:, : max(self.ranks)]
        weights = torch.tensor(np.linalg.qr(start)[0], requires_grad=True)
        optimizer = torch.optim.Adam([weights], LEARNING_RATE / len(start) ** 0.5)  # a share of a typical weight
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.steps)
        for step in range(self.steps):
            loss = self._loss(self.draws[step % len(self.draws)], torch.linalg.qr(weights)[0], mechanism, is_shuffled)
            (weights.grad,) = torch.autograd.grad(loss, weights)
            optimizer.step()
            schedule.step()
        return np.linalg.qr(weights.detach().numpy())[0]

    def _loss(self, draw: Draw, basis: Any, mechanism: int, is_shuffled: bool) -> Any:
        """Patching the part should give the mechanism's candidate, and patching the rest should not."""
        import torch

        rows, n = PART_ROWS + REST_ROWS, draw.tokens.shape[1]
        contexts = draw.pairs[:, 0] // n  # of the originals: a step takes two, so that it reads few keys
        pairs = self.rng.choice(draw.pairs[np.isin(contexts, self.rng.choice(contexts, 2))], rows)
        wanted = (pairs[:, 5] + self.rng.integers(1, n, rows)) % n if is_shuffled else pairs[:, 2 + mechanism]
        kept = torch.from_numpy(np.arange(basis.shape[1]) < self.rng.choice(self.ranks, (rows, 1)))

        def part(difference: Any) -> Any:
            inside = (difference @ basis * kept) @ basis.T
            return torch.cat([inside[:PART_ROWS], (difference - inside)[PART_ROWS:]])

        scores = draw.logits(self.layer, pairs, part, torch.from_numpy)[:, :n].log_softmax(1)
        is_wanted = torch.from_numpy(np.arange(n) == wanted[:, None])
        others = scores.masked_fill(is_wanted, -torch.inf).logsumexp(1)
        return -(scores[is_wanted][:PART_ROWS].sum() + others[PART_ROWS:].sum()) / rows
