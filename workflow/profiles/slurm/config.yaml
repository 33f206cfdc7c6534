# snakemake --workflow-profile slurm; see docs/cluster.md. Each model's GPUs, memory and time are in the study's config.
executor: slurm
jobs: 100 # in the queue at once
local-cores: 2 # of the login node, for downloads, datasets, counting and figures
retries: 2 # the second attempt asks for twice the memory and time, the third for three times
keep-going: true # one model's failure holds up no other
slurm-requeue: true # a preempted job goes back to the queue, and then computes only what is missing
latency-wait: 60 # seconds, for a shared file system to show a compute node's files

# As in the default profile, which --workflow-profile replaces.
rerun-triggers: mtime
ignore-incomplete: true
nolock: true
scheduler: greedy
