# Every figure from a real model, at sizes for two CPU cores:
#   snakemake everything --configfile workflow/presets/laptop.yaml
# This model fails the first target, so the panels that need it say so.
study: {models: [smollm2-360m], tasks: [boxes], t_entity: [2], n_groups: 10, replicates: 6}
experiments:
  across_tasks: [{tasks: all, t_entity: last, contexts: 3, replicates: 4}]
  after_retrieval: [{contexts: 3, replicates: 4}]
  absent_entities: [{contexts: 3, replicates: 4}]
  target_knockout: [{contexts: 3, replicates: 4}]
  paraphrases: [{contexts: 3}]
  group_count: [{n_groups: [3, 5, 10]}, {n_groups: 20, contexts: 4, replicates: 4}]
  length_control: [{n_groups: [3, 5, 10], contexts: 3}]
  filler_padding: [{filler_tokens: [15, 60], contexts: 2, replicates: 4}]
  design_control: [{pairs: 20, replicates: 30}]
  robustness: [{contexts: 5}]
  entity_swaps: [{n_groups: 5, layer_step: 4, replicates: 4}]
  attention_paths: [{contexts: 4, layer_step: 8, replicates: 4}]
  probes: [{n_groups: [5, 10]}]
  compare: [{tasks: all, t_entity: last, contexts: 3, replicates: 4}]
  natural_errors: [{n_groups: [5, 10], contexts: 4}]
  attention_heads: [{contexts: 3, radius: 2}]
