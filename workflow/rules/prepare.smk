# All that comes before patching: models, datasets, localization and the gate.

DATASET = "results/datasets/{model}/{task}/{run}-{key}.json"
LOCALIZED = "results/runs/{model}/{task}/localize-{key}.json"
VERDICT = "results/runs/{model}/{task}/gate-t{t_entity}-{key}.json"


rule fetch:
    """Download every model of the study, so that compute nodes need no network."""
    localrule: True
    input:
        [str(subject.fetched) for subject in build.study.subjects.values()],


rule fetch_model:
    localrule: True
    output:
        "results/models/{model}/{key}.json",
    params:
        command=build.command("fetch"),
    log:
        "results/logs/fetch/{model}/{key}.log",
    benchmark:
        "results/logs/fetch/{model}/{key}.tsv"
    conda:
        "../../envs/model.yaml"
    shell:
        "{params.command} {output:q} 2>&1 | tee {log:q}"


rule dataset:
    localrule: True
    input:
        build.inputs(DATASET),
    output:
        DATASET,
    params:
        command=build.command("dataset"),
    priority: 10  # a prompt that is too long is found before any patching
    log:
        "results/logs/dataset/{model}/{task}/{run}-{key}.log",
    conda:
        "../../envs/model.yaml"
    shell:
        "{params.command} {output:q} 2>&1 | tee {log:q}"


rule localize:
    input:
        build.inputs(LOCALIZED),
    output:
        LOCALIZED,
    params:
        command=build.command("localize"),
    threads: build.study.config.compute.threads
    resources:
        gpu=gpus_of_one_copy,
        mem_mb=memory_of_one_copy,
        runtime=minutes,
    log:
        "results/logs/localize/{model}/{task}/{key}.log",
    benchmark:
        "results/logs/localize/{model}/{task}/{key}.tsv"
    conda:
        "../../envs/model.yaml"
    shell:
        "{params.command} {output:q} 2>&1 | tee {log:q}"


rule gate:
    input:
        build.inputs(VERDICT),
    output:
        VERDICT,
    params:
        command=build.command("gate"),
    threads: build.study.config.compute.threads
    resources:
        gpu=gpus_of_one_copy,
        mem_mb=memory_of_one_copy,
        runtime=minutes,
    log:
        "results/logs/gate/{model}/{task}/t{t_entity}-{key}.log",
    benchmark:
        "results/logs/gate/{model}/{task}/t{t_entity}-{key}.tsv"
    conda:
        "../../envs/model.yaml"
    shell:
        "{params.command} {output:q} 2>&1 | tee {log:q}"
