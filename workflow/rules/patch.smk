# The costly step. Snakemake deletes a job's outputs before it reruns it, so the replicates are not
# outputs: a shard leaves only a marker, and is asked for only where replicates are missing or damaged.

SHARD = "results/jobs/{model}/{task}/{run}-{key}.{replicates}.shard"


rule patch:
    input:
        build.inputs(SHARD),
    output:
        temp(touch(SHARD)),
    params:
        command=build.command("patch"),
    threads: build.study.config.compute.threads
    resources:
        gpu=gpus_of_all_copies,
        mem_mb=memory_of_all_copies,
        runtime=minutes,
    log:
        "results/logs/patch/{model}/{task}/{run}-{key}.{replicates}.log",
    benchmark:
        "results/logs/patch/{model}/{task}/{run}-{key}.{replicates}.tsv"
    conda:
        "../../envs/model.yaml"
    shell:
        "{params.command} {output:q} 2>&1 | tee {log:q}"
