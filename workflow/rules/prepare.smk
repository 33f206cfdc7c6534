# All that comes before patching: models, datasets, localization and the gate.

FETCHED = "results/models/{model}/{key}.json"
DATASET = "results/datasets/{model}/{task}/{run}-{key}.json"
LOCALIZED = "results/runs/{model}/{task}/localize-{key}.json"
VERDICT = "results/runs/{model}/{task}/gate-t{t_entity}-n{n}-{key}.json"


rule fetch:
    """Download every model of the study, so that compute nodes need no network."""
    input:
        [str(model.fetched) for model in build.study.models.values()],
    localrule: True


rule fetch_model:
    input:
        build.inputs(FETCHED),
    output:
        FETCHED,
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
        build.inputs(DATASET),
    output:
        DATASET,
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
        build.inputs(LOCALIZED),
    output:
        LOCALIZED,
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


use rule localize as gate with:
    input:
        build.inputs(VERDICT),
    output:
        VERDICT,
    log:
        "results/logs/gate/{model}/{task}/t{t_entity}-n{n}-{key}.log",
    benchmark:
        "results/logs/gate/{model}/{task}/t{t_entity}-n{n}-{key}.tsv"
    params:
        command=build.command("gate"),
