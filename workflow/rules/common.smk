# The study, and what every rule may say of it. The logic is in bindlib.study.
from bindlib.study.folders import EXPORTS
from bindlib.study.workflow import Build

build = Build(workflow)

FIGURES, REPORT, LOGS = build.folders.figures, build.folders.report, build.folders.logs
RUN = "{params.command} {output:q} 2>&1 | tee {log:q}"
FIT_RESOURCES = {
    "mem_mb": lambda wildcards, attempt: 4000 * attempt,
    "runtime": lambda wildcards, attempt: 60 * attempt,
}


wildcard_constraints:
    model="[^/]+",
    task="[^/]+",
    key="[0-9a-f]{12}",
    run=r"[a-z0-9_]+(-t\d+-n\d+)?",


onstart:
    build.start()


onsuccess:
    build.succeed()
