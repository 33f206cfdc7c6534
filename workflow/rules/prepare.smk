# All that comes before patching: models, datasets, localization and the gate.
#
# All studies share these outputs. `update` keeps Snakemake from deleting one that another build is reading.

FETCHED = "results/models/{model}/{key}.json"
DATASET = "results/datasets/{model}/{task}/{run}-{key}.json"
LOCALIZED = "results/runs/{model}/{task}/localize-{key}.json"
BATCH = "results/jobs/{model}/{batch}.done"


rule fetch:
    """Download every model of the study, so that compute nodes need no network."""
    input:
        [str(model.fetched) for model in build.study.models.values()],
    localrule: True


rule fetch_model:
    input:
        build.reads(FETCHED),
    output:
        update(FETCHED),
    log:
        "results/logs/fetch/{model}/{key}.log",
    benchmark:
        "results/logs/fetch/{model}/{key}.tsv"
    localrule: True
    conda:
        "../../envs/model.yaml"
    params:
        command=build.command("fetch"),
    shell:
        RUN


rule dataset:
    input:
        build.reads(DATASET, lambda run, jobs: [run.model.fetched]),
    output:
        update(DATASET),
    log:
        "results/logs/dataset/{model}/{task}/{run}-{key}.log",
    priority: 10  # a prompt that is too long is found before any patching
    localrule: True
    conda:
        "../../envs/model.yaml"
    params:
        command=build.command("dataset"),
    shell:
        RUN


rule localize:
    input:
        build.reads(LOCALIZED, lambda model, jobs: [model.fetched]),
    output:
        update(LOCALIZED),
    log:
        "results/logs/localize/{model}/{task}/{key}.log",
    benchmark:
        "results/logs/localize/{model}/{task}/{key}.tsv"
    conda:
        "../../envs/model.yaml"
    threads: build.study.config.compute.threads
    resources:
        **build.model_resources,
    params:
        command=build.command("localize"),
    shell:
        RUN


# One job judges all of a model's conditions that the targets need. The verdicts are not outputs, so that
# one which fails holds up no other.
use rule localize as gate with:
    input:
        build.reads(BATCH, lambda batch, jobs: batch.model.before_gate),
    output:
        temp(touch(BATCH)),
    log:
        "results/logs/gate/{model}/{batch}.log",
    benchmark:
        "results/logs/gate/{model}/{batch}.tsv"
    wildcard_constraints:
        batch="gate-[0-9a-f]+",
    params:
        command=build.command("gate"),
