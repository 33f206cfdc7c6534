# The paper's whole study, for 80 GB GPUs (docs/cluster.md):
#   snakemake everything --configfile workflow/presets/paper.yaml --profile workflow/profiles/slurm
# `published_layer` is the paper's for gemma-2-2b-it, and otherwise that of a follow-up study
# (github.com/ericenouen/shiftmech, 5b94a6a), which patches four tokens. It is only printed.
# Each copy takes one GPU. The two largest are streamed, and their `memory_gb` keeps the checkpoint in the host's cache.
models:
  gemma-2-2b-it: &gemma2b
    {source: google/gemma-2-2b-it, prompt: paper, dtype: bfloat16, published_layer: 18, gpus: 1, memory_gb: 24,
     beyond_context: true} # 500 filler tokens a gap exceed its 8,192, as they do in the paper
  gemma-2-9b-it:
    {source: google/gemma-2-9b-it, prompt: paper, dtype: bfloat16, published_layer: 28, gpus: 1, memory_gb: 40}
  gemma-2-27b-it:
    {source: google/gemma-2-27b-it, prompt: paper, dtype: bfloat16, published_layer: 25, gpus: 1, memory_gb: 80}
  qwen2.5-3b-it:
    {source: Qwen/Qwen2.5-3B-Instruct, prompt: paper, dtype: bfloat16, published_layer: 31, gpus: 1, memory_gb: 24}
  qwen2.5-7b-it:
    {source: Qwen/Qwen2.5-7B-Instruct, prompt: paper, dtype: bfloat16, published_layer: 22, gpus: 1, memory_gb: 32}
  qwen2.5-32b-it:
    {source: Qwen/Qwen2.5-32B-Instruct, prompt: paper, dtype: bfloat16, published_layer: 51, gpus: 1,
     memory_gb: 96}
  qwen2.5-72b-it:
    {source: Qwen/Qwen2.5-72B-Instruct, prompt: paper, dtype: bfloat16, published_layer: 62, gpus: 1,
     memory_gb: 180, minutes: 480}
  llama-3.1-8b-it:
    {source: meta-llama/Llama-3.1-8B-Instruct, prompt: paper, dtype: bfloat16, published_layer: 16, gpus: 1,
     memory_gb: 32}
  llama-3.1-70b-it:
    {source: meta-llama/Llama-3.1-70B-Instruct, prompt: paper, dtype: bfloat16, published_layer: 35, gpus: 1,
     memory_gb: 180, minutes: 480}
  # The authors' own layer, token and scored form, to trace a mismatch with the paper.
  gemma-2-2b-it-authors: {<<: *gemma2b, layer: 18, offsets: [-1], form: spaced, published_layer: null}

study:
  models:
    [gemma-2-2b-it, gemma-2-9b-it, gemma-2-27b-it, qwen2.5-3b-it, qwen2.5-7b-it, qwen2.5-32b-it, qwen2.5-72b-it,
     llama-3.1-8b-it, llama-3.1-70b-it]
  tasks: [boxes, music]
  t_entity: all
  n_groups: 20
  replicates: 10

localization: {task: boxes, replicates: 10, contexts: 5}
gate: {replicates: 10, contexts: 4}

experiments:
  grid:
    - {}
    - {models: &two [gemma-2-2b-it, qwen2.5-7b-it], tasks: [music, sports], width: 4} # 160 rows a cell (§4, §E)
    - {models: [gemma-2-2b-it-authors], tasks: [boxes], t_entity: 2, design: paired, replicates: 3}
  layer_sweep:
    - {}
    - {models: &gemma [gemma-2-2b-it], tasks: [music]} # Figure 2
  across_models: [{}]
  across_tasks: [{models: *two, tasks: all}]
  after_retrieval: [{tasks: [boxes], t_entity: 2, contexts: 8}]
  group_count:
    - {models: *two, t_entity: last, n_groups: &three_to_twenty [3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20]}
  length_control: [{models: *gemma, tasks: [boxes], t_entity: last, n_groups: *three_to_twenty}]
  filler_padding: [{models: *gemma, tasks: [boxes], t_entity: last, filler_tokens: [10, 50, 100, 250, 500], contexts: 10}]
  paraphrases: [{models: *two}]
  agreement: [{models: *gemma, tasks: [music], width: 4}]
  absent_entities: [{models: *gemma, tasks: [boxes], contexts: 20}]
  target_knockout: [{models: *gemma, tasks: [boxes], contexts: 10}]
  entity_swaps: [{models: *gemma, tasks: [boxes], contexts: 3}]
  attention_paths: [{models: *gemma, tasks: [boxes], contexts: 20, layer_step: 1}]
  probes: [{models: *gemma, tasks: [boxes], t_entity: last, n_groups: [5, 10, 15, 20], contexts: 15, layer_step: 1}]
  design_control: [{models: *gemma, tasks: [boxes], pairs: 2000, replicates: 10}]
  robustness: [{contexts: 10}]
  natural_errors: [{models: *two, n_groups: [5, 10, 15, 20], contexts: 50}]
  attention_heads: [{models: *gemma, tasks: [boxes], contexts: 5}]
  subspaces: [{models: *gemma, tasks: [boxes]}]
  binding_circuits: [&search {models: *gemma, tasks: [boxes], contexts: 10, search_pairs: 200}]
  repair: [*search]
