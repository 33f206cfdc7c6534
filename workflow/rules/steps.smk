# A figure's own steps, which need no model and draw on no run. Only the heavy ones go to a cluster's queue.

STEP = "results/steps/{weight}/{step}-{key}.json"


use rule fit as _step with:
    input:
        build.reads(STEP, lambda step, jobs: [earlier.manifest for earlier in step.after]),
    output:
        update(STEP),
    log:
        "results/logs/steps/{weight}/{step}-{key}.log",
    benchmark:
        "results/logs/steps/{weight}/{step}-{key}.tsv"
    wildcard_constraints:
        weight="light",


use rule _step as _heavy_step with:
    wildcard_constraints:
        weight="heavy",


localrules:
    _step,
