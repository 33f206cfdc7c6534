# The mechanisms' circuits and the repair of the middle in docs/findings.md. `make published-circuits` runs it.
# Its sizes are the defaults, which were fixed before any of its results were seen.
name: circuits
study: {models: [smollm2-360m], tasks: [boxes], t_entity: last, n_groups: 10, replicates: 6}
