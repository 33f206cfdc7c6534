"""Figure 22: whether hidden states tell positions apart, by PCA and by probes."""

from bindlib.experiments.probes import classifiers, pca
from bindlib.experiments.probes.design import KINDS
from bindlib.study.experiment import Experiment, with_changes

EXPERIMENT = Experiment(
    "probes",
    kinds=KINDS,
    settings={"contexts": 6, "layer_step": 2},
    variants=with_changes(kind="states"),
    figures=[pca.position_pca, classifiers.position_probes],
)
