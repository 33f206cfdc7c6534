# One rule per figure, of the built-in experiments, the plugins and the scans.

for figure in build.study.figures:

    rule:
        name:
            figure
        input:
            lambda wildcards, name=figure: build.figure_inputs(name),
        output:
            page=f"results/figures/{figure}.html",
            numbers=f"results/figures/{figure}.csv",
            views=f"results/figures/{figure}.json",
            stamp=str(build.progress.stamps[figure]),
            packed=build.packed(figure),
        log:
            f"results/logs/draw/{figure}.log",
        localrule: True
        conda:
            "../../envs/analysis.yaml"
        params:
            command=build.command("draw"),
            figure=figure,
            links=[f"../../../figures/{file}" for file in (f"{figure}.html", f"{figure}.csv", "plotly.min.js")],
        shell:
            "{params.command} {output.stamp:q} {params.figure} 2>&1 | tee {log:q}"
            " && mkdir -p {output.packed:q} && ln -sf {params.links:q} {output.packed:q}"


# A plugin that failed keeps its targets, which say why.
for figure in build.study.catalogue.broken.keys() - build.study.figures.keys():

    rule:
        name:
            figure
        input:
            lambda wildcards, name=figure: build.figure_inputs(name),


rule image:
    """One figure for a paper: results/figures/<figure>.svg, or .pdf."""
    input:
        build.image_inputs,
    output:
        "results/figures/{figure}.{suffix}",
    log:
        "results/logs/export/{figure}.{suffix}.log",
    wildcard_constraints:
        figure="|".join(build.study.figures),
        suffix="svg|pdf",
    localrule: True
    conda:
        "../../envs/analysis.yaml"
    params:
        command=build.command("export"),
    shell:
        RUN
