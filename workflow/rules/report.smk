# The two targets that end in the report.


rule all:
    """The default figures, and a report that also shows any other figure that is current."""
    input:
        lambda wildcards: build.report_inputs(build.reported),
    output:
        index=f"{REPORT}/index.html",
        stamp=str(build.progress.report_stamp(build.reported)),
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


use rule all as everything with:
    input:
        lambda wildcards: build.report_inputs(build.everything),
    output:
        index=f"{REPORT}/index.html",
        stamp=str(build.progress.report_stamp(build.everything)),
    params:
        command=build.command("report"),
        figures=build.everything,


localrules:
    everything,


ruleorder: all > everything
