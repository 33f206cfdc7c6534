# A sample of SmolLM3-3B's grid on music, where the gate has to choose longer endings. `make published-smollm3-music` runs
# it for docs/findings.md. The first and last target were enlarged once, from six replicates to what the scorecard asked for.
name: smollm3-music
models:
  smollm3-3b: {source: HuggingFaceTB/SmolLM3-3B, prompt: paper, dtype: bfloat16, layer: 22} # as in smollm3.yaml
study: {models: [smollm3-3b], tasks: [music], t_entity: all, n_groups: 10, replicates: 6}
gate: {replicates: 3}
localization: {replicates: 3, contexts: 3}
experiments:
  grid:
    - {contexts: 4, t_entity: first, replicates: 10}
    - {contexts: 4, t_entity: 2}
    - {contexts: 4, t_entity: last, replicates: 9}
