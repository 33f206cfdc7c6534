# The study of two small models in docs/findings.md. `make published-smollm2` runs it and publishes its tables.
study: {models: [smollm2-360m, smollm2-1.7b], tasks: [boxes, music], t_entity: all, n_groups: 10, replicates: 6}
experiments:
  grid:
    - {}
    - &twenty {tasks: [boxes], n_groups: 20}
  group_count: [{tasks: [boxes]}, *twenty]
  probes: [&smallest {models: [smollm2-360m], tasks: [boxes], t_entity: last}]
  subspaces: [*smallest]
  natural_errors: [{contexts: 2}, {<<: *twenty, contexts: 2}]
  attention_heads: [{models: [smollm2-360m], contexts: 3, radius: 2}]
  # Chosen after the results above, to see whether our defaults keep the lexical mechanism from leading.
  robustness: [{t_entity: last, contexts: 4, replicates: 5, shifts: [-1, 0]}]
