# SmolLM3-3B on boxes in the paper's prompt style, with the experiments behind all 15 claims. `make published-smollm3` runs it
# for docs/findings.md. Its sizes were fixed before any of its results were seen.
name: smollm3
models:
  # bfloat16 is the checkpoint's own precision. It wants a GPU, or a CPU with AVX-512 BF16 or AMX.
  smollm3-3b: {source: HuggingFaceTB/SmolLM3-3B, prompt: paper, dtype: bfloat16}
study: {models: [smollm3-3b], tasks: [boxes], t_entity: all, n_groups: 10, replicates: 6}
experiments:
  group_count:
    - &boxes {t_entity: last, n_groups: [3, 5, 10]}
    - &twenty {<<: *boxes, n_groups: 20, contexts: 5, replicates: 5}
  length_control: [{<<: *twenty, n_groups: [5, 20]}]
  filler_padding: [{<<: *boxes, n_groups: 10, contexts: 4, filler_tokens: [20]}]
  paraphrases: [&ten {<<: *boxes, n_groups: 10}]
  absent_entities: [{<<: *ten, t_entity: all, contexts: 3, replicates: 4}]
  robustness: [{<<: *ten, t_entity: all, contexts: 4, replicates: 5, shifts: [-1, 0, 1]}]
  probes: [*ten]
  subspaces: [*ten]
