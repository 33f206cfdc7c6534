"""TargetRebind layer by layer, by default in the condition in which ℓ is found (§D.2)."""

from dataclasses import replace

from bindlib.experiments.grid import EFFECTS
from bindlib.store.specs import COARSE_STEP, Design
from bindlib.study.config import Config
from bindlib.study.experiment import Experiment, Figure, Settings
from bindlib.tasks.task import Task


def localization(config: Config) -> Settings:
    found = config.localization
    return {"tasks": [found.task], "t_entity": ["last"], **found.model_dump(exclude={"task"})}


def coarse_then_fine(plain: Design, entry: Settings, task: Task) -> list[Design]:
    return [plain if plain.layer_step else replace(plain, layer_step=COARSE_STEP, fine=True)]


EXPERIMENT = Experiment(
    "layer_sweep",
    settings={"contexts": None, "layer_step": None},
    variants=coarse_then_fine,
    inherits=localization,
    figures=[
        Figure(
            "layer_sweep",
            "Effects by layer",
            """
            The state of the last token, or of the tokens that `offsets` lists in the settings, is taken from a
            counterfactual prompt and patched into the original, at one layer at a time. Each bar divides the patches by
            what the model then answered: the group at the counterfactual's position (positional), the group that holds
            its query (lexical), its answer (reflexive), the original's answer (no effect), or another group (mixed).
            Far before ℓ only every fourth layer is patched, unless `layer_step` is set.

            Three panels fix the positional index i_P at the first, middle and last group, and the fourth pools them
            all. White bars are 95% intervals of the lowest band; hover gives the others.

            The last panel is the evidence for ℓ, from prompts of its own. There the counterfactual's answer is a word
            that the original lacks, so only a retrieved answer can raise its logit far. The line is the rise of that
            logit over the candidates' mean, from its lowest level so far. Retrieval begins where the rise comes to stay
            above 2, and from there on the orange band holds copies of the answer. The frame marks ℓ, which is the layer
            before, unless the config sets it or the model retrieves earlier on the localization task. Where the gate
            chose a longer ending, this panel is still of the last token alone.
            """,
            plot="bindlib.figures.layers:layer_sweep",
            tables=[EFFECTS],
            paper="Figure 2 left",
            category="Set-up",
            rank=30,
            default=True,
        ),
    ],
)
