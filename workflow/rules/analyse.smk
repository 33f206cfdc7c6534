# From a run's replicates to small tables. Fits and probes go to a cluster's queue; counting does not.

TABLE = "results/tables/{model}/{task}/{analysis}-{run}-{key}.json"


rule fit:
    input:
        build.inputs(TABLE),
    output:
        TABLE,
    params:
        command=build.command("analyse"),
    wildcard_constraints:
        analysis=build.analyses(heavy=True),
    resources:
        mem_mb=lambda wildcards, attempt: 4000 * attempt,
        runtime=lambda wildcards, attempt: 60 * attempt,
    log:
        "results/logs/analyse/{model}/{task}/{analysis}-{run}-{key}.log",
    benchmark:
        "results/logs/analyse/{model}/{task}/{analysis}-{run}-{key}.tsv"
    conda:
        "../../envs/analysis.yaml"
    shell:
        "{params.command} {output:q} 2>&1 | tee {log:q}"


use rule fit as tabulate with:
    wildcard_constraints:
        analysis=build.analyses(heavy=False),


localrules:
    tabulate,
