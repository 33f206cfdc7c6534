# The costly step. Snakemake deletes a job's outputs before it reruns it, so the replicates are not
# outputs: a job leaves only a marker. It takes all of a model's runs that the targets need and
# that have replicates missing or damaged, up to `compute.shard_tokens`.


rule patch:
    input:
        build.reads(BATCH, lambda batch, jobs: jobs.before_patch(batch)),
    output:
        temp(touch(BATCH)),
    log:
        "results/logs/patch/{model}/{batch}.log",
    benchmark:
        "results/logs/patch/{model}/{batch}.tsv"
    wildcard_constraints:
        batch="patch-[0-9a-f]+",
    conda:
        "../../envs/model.yaml"
    threads: build.study.config.compute.threads
    resources:
        **build.model_resources,
    params:
        command=build.command("patch"),
    shell:
        RUN
