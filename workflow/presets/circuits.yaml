# The mechanisms' circuits and the repair of the middle, for docs/mechanisms.md.
# `make published-circuits` runs it. The 360M has the default sizes, and the 3B what two cores can do in an hour or two.
name: circuits
models:
  smollm3-3b: {source: HuggingFaceTB/SmolLM3-3B, prompt: paper, dtype: bfloat16, layer: 22} # as in smollm3.yaml
study: {models: [smollm2-360m], tasks: [boxes], t_entity: last, n_groups: 10, replicates: 6}
experiments:
  binding_circuits:
    - {}
    - {<<: &small {models: [smollm3-3b], search_pairs: 15, size: 8, controls: 2, replicates: 4}, contexts: 2, joined: 4}
  repair:
    - {}
    - {<<: *small, contexts: 1, gains: [0.5, 1.5], n_mended: 25}
