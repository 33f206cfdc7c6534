# From a run's replicates to small tables. Fits and probes go to a cluster's queue; counting does not.

TABLE = "results/tables/{model}/{task}/{analysis}-{run}-{key}.json"
SUMMARY = "results/tables/{model}/scans/{scan}-{key}.json"


rule fit:
    input:
        build.reads(TABLE, lambda table: [table.run.dataset, *build.pending.patches(table)]),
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


use rule fit as summarize with:
    input:
        build.reads(SUMMARY, lambda scan: [scan.dataset, *build.pending.patches(scan)]),
    output:
        SUMMARY,
    log:
        "results/logs/analyse/{model}/scans/{scan}-{key}.log",
    benchmark:
        "results/logs/analyse/{model}/scans/{scan}-{key}.tsv"


localrules:
    tabulate,
    summarize,
