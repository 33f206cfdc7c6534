# Every figure on a tiny random model, offline. The numbers mean nothing.
models:
  tiny: {source: "random:tiny", prompt: completion, layer: 1, memory_gb: 1, minutes: 10}
study: {models: [tiny], tasks: [boxes], t_entity: all, n_groups: 5, replicates: 6}
experiments:
  across_tasks: [{tasks: [boxes, music], t_entity: [2]}]
  compare: [{tasks: [boxes, music], t_entity: [2]}]
  after_retrieval: [{t_entity: [2]}]
  absent_entities: [{t_entity: [2]}]
  target_knockout: [{t_entity: [2]}]
  paraphrases: [{t_entity: [2]}]
  group_count: [{t_entity: [2], n_groups: [3, 5]}]
  length_control: [{t_entity: [2], n_groups: [3, 5]}]
  filler_padding: [{t_entity: [2], filler_tokens: [20]}]
  design_control: [{t_entity: [2], pairs: 30, replicates: 6}]
  robustness: [{t_entity: [2]}]
  attention_paths: [{t_entity: [2], layer_step: 2}]
  probes: [{t_entity: [2]}]
  natural_errors: [{t_entity: [2]}]
  attention_heads: [{t_entity: [2], radius: 1}]
  subspaces: [{t_entity: [2], replicates: 12, contexts: 3, ranks: [1, 4], steps: 3}]
  binding_circuits: [&search {t_entity: [2], replicates: 3, contexts: 2, search_pairs: 5, size: 3, controls: 1}]
  repair: [{<<: *search, n_mended: 6, gains: [0.5]}]
gate: {min_accuracy: 0, replicates: 3}
fit: {max_epochs: 100}
compute: {threads: 1}
