# Snakemake reads this by itself.
cores: all
# Paths hold the hash of their specs, so nothing else may cause a rerun.
rerun-triggers: mtime
# Every write is atomic, so a build that was killed needs no unlocking or cleaning.
ignore-incomplete: true
nolock: true
scheduler: greedy
