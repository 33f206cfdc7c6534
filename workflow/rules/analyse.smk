# From a run's replicates to small tables. Fits and probes go to a cluster's queue; counting does not.

TABLE = "results/tables/{model}/{task}/{analysis}-{run}-{key}.json"


rule fit:
    input:
        build.reads(TABLE, lambda table, jobs: [table.run.dataset, *jobs.patches([table])]),
    output:
        update(TABLE),
    log:
        "results/logs/analyse/{model}/{task}/{analysis}-{run}-{key}.log",
    benchmark:
        "results/logs/analyse/{model}/{task}/{analysis}-{run}-{key}.tsv"
    wildcard_constraints:
        analysis=build.analyses_of("fit"),
    conda:
        "../../envs/analysis.yaml"
    resources:
        **FIT_RESOURCES,
    params:
        command=build.command("analyse"),
    shell:
        RUN


# An analysis that needs the model itself, such as to train a subspace.
use rule fit as _train with:
    wildcard_constraints:
        analysis=build.analyses_of("train"),
    conda:
        "../../envs/model.yaml"
    threads: build.study.config.compute.threads
    resources:
        **build.model_resources,


# One job reads a run for all of its light tables.
use rule fit as tabulate with:
    input:
        build.reads(BATCH, lambda batch, jobs: [batch.work[0].run.dataset, *jobs.patches(batch.work)]),
    output:
        temp(touch(BATCH)),
    log:
        "results/logs/analyse/{model}/{batch}.log",
    benchmark:
        "results/logs/analyse/{model}/{batch}.tsv"
    wildcard_constraints:
        batch="tabulate-[0-9a-f]+",


localrules:
    tabulate,
