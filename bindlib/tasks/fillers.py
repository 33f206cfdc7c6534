"""Fill the gaps between groups with entity-less clauses, to a budget of tokens (§5, §G)."""

from dataclasses import dataclass

import numpy as np

from bindlib.tasks.task import Task
from bindlib.tasks.tokens import Tokenization


@dataclass(frozen=True)
class Fillers:
    texts: list[str]  # each with the separator before it
    lengths: np.ndarray

    def gaps(self, count: int, total_tokens: int, rng: np.random.Generator) -> list[str]:
        """Texts for `count` gaps that share the budget evenly. What one leaves unused passes to the next."""
        gaps, used = [], 0
        unseen = np.ones(len(self.texts), bool)  # no filler repeats while a fresh one fits
        for gap in range(1, count + 1):
            text, budget = "", total_tokens * gap // count
            while (fits := self.lengths <= budget - used).any():
                if not unseen.any():
                    unseen[:] = True
                choice = rng.choice(np.flatnonzero(fits & unseen if (fits & unseen).any() else fits))
                text += self.texts[choice]
                used += self.lengths[choice]
                unseen[choice] = False
            gaps.append(text)
        return gaps


def measure_fillers(task: Task, tokenization: Tokenization) -> Fillers:
    texts = [task.separator + filler for filler in task.fillers]
    word = task.pools[-1][0]  # measured after a word, as they will stand
    alone, *after = tokenization.pieces([word, *(word + text for text in texts)])
    return Fillers(texts, np.array([max(len(ids) - len(alone), 1) for ids in after]))
