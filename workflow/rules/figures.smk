# One rule per figure, of the built-in experiments, the plugins and the scans.

for figure in build.study.figures:

    rule:
        name:
            figure
        input:
            lambda wildcards, name=figure: build.figure_inputs(name),
        output:
            page=f"{FIGURES}/{figure}.html",
            numbers=f"{FIGURES}/{figure}.csv",
            views=f"{FIGURES}/{figure}.json",
            stamp=str(build.progress.stamps[figure]),
            packed=build.packed(figure),
        log:
            f"{LOGS}/draw/{figure}.log",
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


rule _refused:
    """Fails in place of such a target, where the build has others to go on with."""
    output:
        str(build.folders.refusal("{figure}")),
    log:
        str(LOGS / "refused/{figure}.log"),
    localrule: True
    conda:
        "../../envs/analysis.yaml"
    params:
        reason=lambda wildcards: f"Error: {build.study.failed_plugins[wildcards.figure]}",
    shell:
        "printf '%s\\n' {params.reason:q} | tee {log:q}; exit 1"


rule image:
    """One figure for a paper: results/figures/<figure>.svg, .pdf or .png, or its table as .tex or .md."""
    input:
        build.export_inputs,
    output:
        str(FIGURES / "{figure}.{suffix}"),
    log:
        str(LOGS / "export/{figure}.{suffix}.log"),
    wildcard_constraints:
        figure="|".join(build.study.figures),
        suffix="|".join(EXPORTS),
    localrule: True
    conda:
        "../../envs/analysis.yaml"
    params:
        command=build.command("export"),
    shell:
        RUN


rule _mistyped:
    """Says what a target that does not exist may have meant."""
    input:
        build.refuse,
    output:
        "{target}",
    wildcard_constraints:
        target=build.mistyped,
