# The authors' own data, for the figure `authors_data`. No model is needed.

CELLS = "results/authors/cells-{key}.json"
FITS = "results/authors/fits-t{t_entity}-{key}.json"


rule fetch_authors:
    input:
        build.reads(CELLS),
    output:
        update(CELLS),
    log:
        "results/logs/authors/cells-{key}.log",
    localrule: True
    conda:
        "../../envs/analysis.yaml"
    params:
        command=build.command("authors"),
    shell:
        RUN


rule fit_authors:
    input:
        build.reads(FITS, lambda authors: [authors.cells]),
    output:
        update(FITS),
    log:
        "results/logs/authors/fits-t{t_entity}-{key}.log",
    conda:
        "../../envs/analysis.yaml"
    resources:
        **FIT_RESOURCES,
    params:
        command=build.command("authors"),
    shell:
        RUN
