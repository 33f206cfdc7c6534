"""Every figure, the experiments that it draws on, and the analyses in between. The rules come from here."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Analysis:
    """The function `tabulate` of the module of this name in `bindlib.analysis`."""

    settings: Literal["fit", "probes"] | None = None  # the section of the config that it is given
    heavy: bool = False  # worth a job on a cluster's queue


VERDICT_VERSION = 2  # of how a style, a scored form and ℓ are chosen, and how the gate judges
AUTHORS = "authors_data"  # the one figure that draws on no run

ANALYSES = {
    "effects": Analysis(),
    "logits": Analysis(),
    "examples": Analysis(),
    "explorer": Analysis(),
    "mixture_scores": Analysis("fit", heavy=True),
    "probes": Analysis("probes", heavy=True),
    "pca": Analysis(heavy=True),
    "swaps": Analysis(),
    "knockout": Analysis(),
    "noise_ceiling": Analysis("fit", heavy=True),
    "within_prompt": Analysis(),
    "better_mixture": Analysis("fit", heavy=True),
    "natural_errors": Analysis(),
    "heads": Analysis(),
    "robustness": Analysis(),
}


@dataclass(frozen=True)
class Figure:
    """The function of the figure's name in the module `module` of `bindlib.figures`."""

    title: str
    paper: str
    module: str
    needs: dict[str, tuple[str, ...]]  # experiment → its analyses; with none, only the gate's verdict
    default: bool = False  # built by `all`
    beside: dict[str, tuple[str, ...]] = field(default_factory=dict)  # like `needs`, but shown only where built


def _effects(*experiments: str) -> dict[str, tuple[str, ...]]:
    return dict.fromkeys(experiments, ("effects",))


_LOGITS: dict[str, tuple[str, ...]] = {"grid": ("logits",)}

CATEGORIES: dict[str, dict[str, Figure]] = {
    "Set-up": {
        "task_table": Figure("Tasks", "Table 1", "setup", {"grid": (), "across_tasks": ()}, True),
        "mechanisms": Figure("Three mechanisms", "Figures 1, 7", "setup", {"grid": ("examples",)}, True),
        "layer_sweep": Figure("Effects by layer", "Figure 2 left", "layers", _effects("layer_sweep"), True),
        "after_retrieval": Figure("After retrieval", "Figure 12", "layers", _effects("grid", "after_retrieval")),
        "design_control": Figure(
            "Crossed and paired designs", "", "design_control", {"design_control": ("effects", "logits")}
        ),
    },
    "Effects": {
        "effects_by_position": Figure("Effects by position", "Figure 2 right", "positions", _effects("grid"), True),
        "effects_by_other_indices": Figure(
            "Effects by the other indices", "Figure 20", "positions", _effects("grid"), True
        ),
        "positional_confusion": Figure(
            "Positional confusion", "Figures 3 left, 31", "positions", _effects("grid"), True
        ),
        "positional_logits": Figure("Logits by position", "Figure 13", "logits", _LOGITS, True),
        "interplay": Figure("Interplay", "Figures 3 right, 24–26", "logits", _LOGITS, True),
        "agreement": Figure("Mechanisms that agree", "Figure 18", "positions", _effects("agreement")),
        "robustness": Figure("Robustness of the verdicts", "", "robustness", {"robustness": ("robustness",)}),
    },
    "Pointers": {
        "reflexive_pointer": Figure("The reflexive pointer", "Figure 4", "pointers", _effects("absent_entities")),
        "absent_entities": Figure("Absent entities", "Figures 28–30", "pointers", _effects("absent_entities")),
        "target_knockout": Figure("The target cut off", "Figure 23", "pointers", _effects("target_knockout")),
    },
    "Mixture": {
        "mixture_scores": Figure(
            "Mixture scores",
            "Figure 5 left, Tables 3–6",
            "mixture",
            {"grid": ("mixture_scores", "explorer")},
            True,
        ),
        "mixture_weights": Figure("Mixture weights", "Figure 5 right", "mixture", {"grid": ("mixture_scores",)}, True),
        AUTHORS: Figure("The authors' data", "Figure 5, Table 3", AUTHORS, {}, beside={"grid": ("mixture_scores",)}),
    },
    "Generality": {
        "across_tasks": Figure("Across tasks", "Figures 8, 9", "generality", _effects("across_tasks")),
        "across_models": Figure("Across models", "Figures 10, 11", "generality", _effects("across_models")),
        "group_count": Figure("The number of groups", "Figures 14–17", "generality", _effects("group_count")),
        "paraphrases": Figure("Paraphrases", "Figure 21", "generality", _effects("paraphrases")),
        "filler_padding": Figure("Free-form text", "Figure 6", "padding", _effects("filler_padding")),
        "length_control": Figure("Length control", "Figure 27", "padding", _effects("length_control")),
    },
    "Representations": {
        "position_pca": Figure("PCA of states", "Figure 22 left", "states", {"probes": ("pca",)}, True),
        "position_probes": Figure("Position probes", "Figure 22 right", "states", {"probes": ("probes",)}, True),
        "entity_swaps": Figure("Entity swaps", "Figure 19, Table 2", "swaps", {"entity_swaps": ("swaps",)}),
        "attention_paths": Figure("Attention paths", "§C", "knockout", {"attention_paths": ("knockout",)}),
    },
    "Beyond the paper": {
        "noise_ceiling": Figure("Noise ceiling", "", "noise_ceiling", {"grid": ("noise_ceiling",)}),
        "within_prompt": Figure("Mixing within a prompt", "", "within_prompt", {"grid": ("within_prompt",)}),
        "better_mixture": Figure("A better mixture", "", "better_mixture", {"grid": ("better_mixture",)}),
        "natural_errors": Figure(
            "Natural errors",
            "",
            "natural_errors",
            {"natural_errors": ("natural_errors",), "grid": ("mixture_scores",)},
        ),
        "attention_heads": Figure("Attention heads", "", "heads", {"attention_heads": ("heads",)}),
    },
}

FIGURES = {name: figure for figures in CATEGORIES.values() for name, figure in figures.items()}
CATEGORY_OF = {name: category for category, figures in CATEGORIES.items() for name in figures}
