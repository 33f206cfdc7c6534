# The study, and what every rule may say of it. The logic is in bindlib.study.
from bindlib.study.catalogue import CATEGORY_OF, FIGURES
from bindlib.study.workflow import Build

build = Build(workflow)


wildcard_constraints:
    model="[^/]+",
    task="[^/]+",
    key="[0-9a-f]{12}",
    run=r"[a-z]+-t\d+-n\d+",


onstart:
    build.start()


def gpus_of_one_copy(wildcards):
    return build.subject(wildcards).gpus_per_copy


def memory_of_one_copy(wildcards, attempt):
    return build.subject(wildcards).settings.memory_gb * 1000 * attempt


def gpus_of_all_copies(wildcards):
    return build.subject(wildcards).gpus


def memory_of_all_copies(wildcards, attempt):
    return memory_of_one_copy(wildcards, attempt) * build.subject(wildcards).copies


def minutes(wildcards, attempt):
    return build.subject(wildcards).settings.minutes * attempt
