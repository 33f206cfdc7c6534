# From a run's replicates to small tables. Fits and probes go to a cluster's queue; counting does not.

TABLE = "results/tables/{model}/{task}/{analysis}-{run}-{key}.json"


rule fit:
    input:
        build.inputs(TABLE),
    output:
        TABLE,
    log:
        "results/logs/analyse/{model}/{task}/{analysis}-{run}-{key}.log",
    benchmark:
        "results/logs/analyse/{model}/{task}/{analysis}-{run}-{key}.tsv"
    wildcard_constraints:
        analysis=build.analyses(heavy=True),
    conda:
        "../../envs/analysis.yaml"
    resources:
        **FIT_RESOURCES,
    params:
        command=build.command("analyse"),
    shell:
        RUN


use rule fit as tabulate with:
    wildcard_constraints:
        analysis=build.analyses(heavy=False),


localrules:
    tabulate,
