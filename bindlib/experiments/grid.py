"""TargetRebind at ℓ, in every cell (i_P, i_L, i_R). Most figures draw on it (§3, §4)."""

from bindlib.study.experiment import Analysis, Experiment, Figure

EFFECTS = Analysis("bindlib.analysis.effects:tabulate")
LOGITS = Analysis("bindlib.analysis.logits:tabulate")
MIXTURE = Analysis("bindlib.analysis.mixture_scores:tabulate", "fit", heavy=True)

EXPERIMENT = Experiment(
    "grid",
    figures=[
        Figure(
            "task_table",
            "Tasks",
            """
            Each task and target as the model met it: the words that survive its tokenizer, a real prompt with its
            answer, and the accuracy of clean runs with a 95% interval. The gate judges by that accuracy; a condition
            that failed has no figures of effects.

            The scored form is the spacing and case of the tokens whose logits are read. Where no one form holds most of
            the probability, each candidate's forms are scored together. The mass is those tokens' mean share of the
            whole vocabulary's probability. A small mass means that the model would rather write something else: see its
            top tokens. The CSV lists the pools in full, and gives the patched tokens as `offsets`, the warnings, and
            how often an answer that is absent from the original is copied at ℓ.
            """,
            plot="bindlib.figures.setup:task_table",
            also={"across_tasks": []},
            paper="Table 1",
            category="Set-up",
            rank=10,
            default=True,
        ),
        Figure(
            "mechanisms",
            "Three mechanisms",
            """
            The counterfactual's state at layer ℓ is patched into the original, at the last token or at the tokens that
            `offsets` lists in the settings. The two prompts bind the same entities differently, so that the positional,
            lexical and reflexive mechanisms each predict another answer, and none predicts the original's. With three
            groups, the lexical and reflexive answers coincide.

            The bars are the model's probabilities among the original's targets, coloured by the effect that each answer
            would count as. The pair is the first of those whose positional index is nearest the middle; what the model
            did played no part in choosing it.
            """,
            plot="bindlib.figures.setup:mechanisms",
            tables=[Analysis("bindlib.analysis.examples:tabulate")],
            paper="Figures 1, 7",
            category="Set-up",
            rank=20,
            default=True,
        ),
        Figure(
            "effects_by_position",
            "Effects by position",
            """
            At layer ℓ the state of the last token, or of the tokens that `offsets` lists in the settings, is patched in
            from a counterfactual. That is built so that the three mechanisms and the original's question each point at
            a different group. A patch is positional, lexical or reflexive if the candidate with the highest logit is
            that mechanism's, has no effect if it is the original's answer, and is mixed otherwise.

            Each bar divides the patches with one positional index i_P, counted from 0, and each panel is one target.
            Compare the dark blue band at the ends with the middle, and green with orange between targets. White bars
            are 95% intervals of the positional share; hover gives the others.
            """,
            plot="bindlib.figures.positions:effects_by_position",
            tables=[EFFECTS],
            paper="Figure 2 right",
            category="Effects",
            rank=60,
            default=True,
        ),
        Figure(
            "effects_by_other_indices",
            "Effects by the other indices",
            """
            The patches at ℓ, divided by effect, against the three indices other than i_P: the group that the original
            asks about, the lexical index i_L and the reflexive index i_R.

            The four indices of a row all differ. So when one of these stands at an end of the list, i_P cannot, and the
            positional share can dip there for that reason alone.
            """,
            plot="bindlib.figures.positions:effects_by_other_indices",
            tables=[EFFECTS],
            paper="Figure 20",
            category="Effects",
            rank=70,
            default=True,
        ),
        Figure(
            "positional_confusion",
            "Positional confusion",
            """
            Where the answers land that neither the lexical nor the reflexive mechanism explains. Only positional and
            mixed patches at ℓ are counted. A row is one patched position i_P and sums to 1; its cells are the shares of
            those patches that gave each group's target.

            The diagonal is the positional effect. Weight beside it means that the positional signal is blurred, and
            weight spread along a row means that the answers are unrelated to i_P. A blank row had no such patch. Hover
            gives intervals and counts.
            """,
            plot="bindlib.figures.positions:positional_confusion",
            tables=[EFFECTS],
            paper="Figures 3 left, 31",
            category="Effects",
            rank=80,
            default=True,
        ),
        Figure(
            "positional_logits",
            "Logits by position",
            """
            Each line is the mean logit of every group's target under the patch at ℓ, for one positional index i_P,
            inside its 95% band. The mean is over all cells of the grid, so the lexical and reflexive peaks are spread
            evenly and the positional signal remains.

            A patch's logits are centred on their mean over the candidates, which does not change their probabilities. A
            tall, narrow peak is a sharp positional signal, and a low, wide one is diffuse.
            """,
            plot="bindlib.figures.logits:positional_logits",
            tables=[LOGITS],
            paper="Figure 13",
            category="Effects",
            rank=90,
            default=True,
        ),
        Figure(
            "interplay",
            "Interplay",
            """
            Two of the indices i_P, i_L and i_R are held fixed, at the paper's places scaled to this n, while the third
            runs over all groups. The upper panels draw one line of mean logits for each value of the varied index. The
            lower panels show the same numbers as maps, in which fixed indices are columns and the varied one is the
            diagonal.

            Watch how a peak grows or shrinks as it nears another. Logits are centred on each patch's mean over the
            candidates. A line rests on one patch per replicate, so check the intervals on hover before reading much
            into it.
            """,
            plot="bindlib.figures.logits:interplay",
            tables=[LOGITS],
            paper="Figures 3 right, 24–26",
            category="Effects",
            rank=100,
            default=True,
        ),
        Figure(
            "mixture_scores",
            "Mixture scores",
            """
            Each causal model predicts the mean distribution over the n candidates in every cell (i_P, i_L, i_R) of the
            grid. M is Equation 2, with a positional (P), a lexical (L) and a reflexive (R) term. M and each of its
            variants are fitted afresh on 70% of the cells, stopped on 15% and scored on the other 15%. M with P one-hot
            has a weight for each i_P in place of the bell. The oracle puts the mean logits of each i_P in place of P;
            it is no bound, and can score below M when rows vary much. Grey rows have nothing to fit.

            When the measured distributions are flat, even uniform has a high JSS, so the second panel gives the share
            of uniform's divergence that each model removes; bars below −0.25 are cut and labelled. The KL of a hard
            one-hot depends on the floor under its probabilities, the setting fit.kl_floor. Whiskers are 95% jackknife
            intervals over replicates. Noise in the cells' means lowers every JSS, so compare runs with equally many
            replicates.
            """,
            plot="bindlib.figures.mixture:mixture_scores",
            tables=[MIXTURE, Analysis("bindlib.analysis.explorer:tabulate")],
            paper="Figure 5 left, Tables 3–6",
            category="Mixture",
            rank=160,
            default=True,
        ),
        Figure(
            "mixture_weights",
            "Mixture weights",
            """
            The parameters of Equation 2, fitted on 70% of the grid's cells. w_lex and w_ref are added to the logit of
            the candidate at i_L and at i_R. The positional term is a bell around i_P, scaled by w_pos, whose width σ is
            a quadratic in i_P. By default the bell is the normal density, so a narrower one is also taller.

            Bands and whiskers are 95% jackknife intervals over replicates, from refits. They do not include a bias:
            with few replicates and sharp rows, a fit by JSD makes the weights somewhat too large. Where w_pos is near
            zero, σ means nothing.
            """,
            plot="bindlib.figures.mixture:mixture_weights",
            tables=[MIXTURE],
            paper="Figure 5 right",
            category="Mixture",
            rank=170,
            default=True,
        ),
        Figure(
            "noise_ceiling",
            "Noise ceiling",
            """
            A cell's measured distribution is a mean over replicates, so it is noisy, and even a perfect model of the
            three indices would score below 1. The ceiling estimates that best score from how far the means move when
            replicates are left out. Each point uses the first so many replicates and refits Equation 2 on them. Bands
            are 95% jackknife intervals, from three replicates up.

            The distance from the ceiling to 1 is noise, which more replicates remove. The gap from Equation 2 to the
            ceiling is what the equation misses. There are enough replicates when the noise is small beside the
            difference that you care about. Dotted lines are projections: they assume that noise falls as one over the
            number of replicates and that the gap stays. With few replicates and nearly one-hot rows the ceiling errs
            high.
            """,
            plot="bindlib.figures.noise_ceiling:noise_ceiling",
            tables=[Analysis("bindlib.analysis.noise_ceiling:tabulate", "fit", heavy=True)],
            category="Beyond the paper",
            rank=290,
        ),
        Figure(
            "within_prompt",
            "Mixing within a prompt",
            """
            A mixture of mean distributions may come from prompts that each blend the mechanisms, or from prompts that
            each pick one. A lexical or reflexive candidate's lead is its logit less that of its mirror, the neutral
            group at the same distance on the other side of the positional index. The overlap weights every row by one
            mechanism's lead, and gives the share of another mechanism's lift over neutral groups that remains: 0 if
            they never act in the same row, 1 if their strengths are unrelated, and more if they rise together. Noise
            does not move it.

            The second panel is the lead of a candidate in rows that another mechanism won. Noise alone can raise it a
            little above zero, so judge by the overlap. The third splits the variance of each candidate's logit among
            the cell (the three indices), the candidate's own word, the original prompt, the counterfactual prompt and
            the rest. Only rows with four different indices count, and bars have 95% intervals over replicates.
            """,
            plot="bindlib.figures.within_prompt:within_prompt",
            tables=[Analysis("bindlib.analysis.within_prompt:tabulate")],
            category="Beyond the paper",
            rank=300,
        ),
        Figure(
            "better_mixture",
            "A better mixture",
            """
            Up to six terms of one weight each are added to Equation 2, one at a time, from a fixed list: the distances
            between the three indices, the ends and the middle of the list, and the original's own answer. They are
            fitted on the training cells and chosen on the validation cells of half of the replicates. Scores and gains
            come from the test cells of the other half, so they are lower than those of a fit to all replicates.
            Whiskers are 95% jackknife intervals over that half.

            A term's name says what it raises, and when; a negative weight lowers it. Its gain is the JSS that it adds
            to the terms above it, and it is grey unless the gain's interval lies above zero. Weights are refitted on
            the unseen half. The term for the original's own answer is a share of the probability: its gain is measured
            knowing each original's question, while the left panel hides the questions, as the ceiling does.
            """,
            plot="bindlib.figures.better_mixture:better_mixture",
            tables=[Analysis("bindlib.analysis.better_mixture:tabulate", "fit", heavy=True)],
            category="Beyond the paper",
            rank=310,
        ),
    ],
)
