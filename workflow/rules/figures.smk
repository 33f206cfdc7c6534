# One rule per figure, from the table in bindlib.study.catalogue.

for figure in FIGURES:

    rule:
        name:
            figure
        localrule: True
        input:
            lambda wildcards, name=figure: build.figure_inputs(name),
        output:
            page=f"results/figures/{figure}.html",
            numbers=f"results/figures/{figure}.csv",
            views=f"results/figures/{figure}.json",
            stamp=str(build.progress.stamps[figure]),
        params:
            command=build.command("draw"),
            figure=figure,
        log:
            f"results/logs/draw/{figure}.log",
        conda:
            "../../envs/analysis.yaml"
        shell:
            "{params.command} {output.stamp:q} {params.figure} 2>&1 | tee {log:q}"


rule image:
    """One figure for a paper: results/figures/<figure>.svg, or .pdf."""
    localrule: True
    input:
        lambda wildcards: str(build.progress.stamps[wildcards.figure]),
    output:
        "results/figures/{figure}.{suffix}",
    params:
        command=build.command("export"),
    wildcard_constraints:
        figure="|".join(FIGURES),
        suffix="svg|pdf",
    log:
        "results/logs/export/{figure}.{suffix}.log",
    conda:
        "../../envs/analysis.yaml"
    shell:
        "{params.command} {output:q} 2>&1 | tee {log:q}"
