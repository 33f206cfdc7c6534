# The two targets that end in the report.


rule all:
    """The default figures, and a report that also shows any other figure that is current or asked for."""
    input:
        build.report_inputs,
    output:
        index=f"{REPORT}/index.html",
        stamp=str(build.progress.report_stamp),
    log:
        f"{LOGS}/report.log",
    localrule: True
    conda:
        "../../envs/analysis.yaml"
    params:
        command=build.command("report"),
        figures=build.reported,
    shell:
        "{params.command} {output.stamp:q} {params.figures} 2>&1 | tee {log:q}"


# Under this name every figure is asked for.
use rule all as everything


localrules:
    everything,


ruleorder: all > everything
