# The costly step. Snakemake deletes a job's outputs before it reruns it, so the replicates are not
# outputs: a shard leaves only a marker, and is asked for only where replicates are missing or damaged.

SHARD = "results/jobs/{model}/{task}/{run}-{key}.{replicates}.shard"


rule patch:
    input:
        build.inputs(SHARD),
    output:
        temp(touch(SHARD)),
    log:
        "results/logs/patch/{model}/{task}/{run}-{key}.{replicates}.log",
    benchmark:
        "results/logs/patch/{model}/{task}/{run}-{key}.{replicates}.tsv"
    conda:
        "../../envs/model.yaml"
    threads: build.study.config.compute.threads
    resources:
        **build.model_resources,
    params:
        command=build.command("patch"),
    shell:
        RUN
