"""The analyses that several experiments ask for. Those that share a run share these tables too."""

from bindlib.analysis import effects, logits, mixture_scores
from bindlib.study.experiment import Analysis

EFFECTS = Analysis(effects.tabulate)
LOGITS = Analysis(logits.tabulate)
MIXTURE = Analysis(mixture_scores.tabulate, "fit", heavy=True)
