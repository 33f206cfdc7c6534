# The study. Edit this file, or lay another over it: snakemake --configfile mine.yaml
# An overlay merges mappings and replaces lists. Only the work that a change affects is redone.

name: null # with a name, the figures and the report go to results/studies/<name>/; all studies share their runs

# A catalogue. Only the models that `study` or an experiment names are run.
models:
  smollm2-360m:
    source: HuggingFaceTB/SmolLM2-360M-Instruct # a hub name, a folder, or a PEFT adapter of either kind
    prompt: completion # paper, prefill, completion; or auto (the default), which tries them
    layer: auto # ℓ, the block whose input is patched, from 0; auto finds it by a sweep
    # Further keys, with their defaults:
    # revision: null           a branch, tag or commit on the hub
    # revisions: []            several of those: the model then stands for all these checkpoints (`training_curve`)
    # folders: []              the same for checkpoints on disk, in place of `source`
    # dtype: float32           or bfloat16, float16
    # engine: fast             or reference: whole forward passes, for models that `fast` refuses
    # options: {}              further arguments of transformers' from_pretrained
    # trust_remote_code: false
    # form: auto               the likeliest, or all; or one of spaced, bare, spaced_capitalized, bare_capitalized
    # instruction: null        replaces each task's instruction in the chat styles
    # system: null             a system turn, in the chat styles
    # template_arguments: {}   further variables of the chat template, such as {reasoning_effort: low}
    # offsets: auto            the last token, or as many as carry the signal; or a list from the end, such as [-1]
    # published_layer: null    a layer from the literature, printed beside the one found
    # beyond_context: false    allow prompts longer than the model's context
    # gpus: null               per patch job; null takes compute.gpus
    # gpus_per_copy: 1         spread each copy of the model over this many
    # stream: auto             bring one block at a time to the device: true, false, or auto if the model would not fit
    # memory_gb: 16            host memory per copy, and
    # minutes: 120             time per job, both asked of a cluster
  smollm2-1.7b: {source: HuggingFaceTB/SmolLM2-1.7B-Instruct, prompt: completion}
  smollm2-135m: {source: HuggingFaceTB/SmolLM2-135M-Instruct} # too weak for the tasks

study:
  models: [smollm2-360m]
  # boxes, music, liquids, people, dictionary, biology, chemistry, transportation, sports, space;
  # `all` for those ten; or the path of your own task's file (docs/tasks.md)
  tasks: [boxes]
  t_entity: [2] # the entity asked for, counted from 1 along the clause; or first, last, all
  n_groups: 10 # n, from 3 to 64
  replicates: 6 # each has all n³ cells; intervals need three
  width: 1 # w² rows in each cell of a replicate for w times the prompts; worth it for the mixture
  design: crossed # or paired: the paper's sampling, with two whole prompts per row

# Each experiment is a list of entries, and each entry inherits from `study`. An experiment that is not
# listed is one empty entry; an empty list turns it off. docs/config.md gives every experiment's keys.
# `contexts` draws that many contexts per replicate, where the whole grid is not needed.
experiments:
  after_retrieval: [{contexts: 4}]
  target_knockout: [{contexts: 4}]
  group_count: [{n_groups: [3, 5, 10]}]
  length_control: [{n_groups: [3, 5, 10], contexts: 4}]
  filler_padding: [{filler_tokens: [10, 50], contexts: 3}] # per gap between groups
  natural_errors: [{contexts: 10}]

plugins: [] # your own experiments, one file each (docs/plugins.md)
scans: {} # your own prompt pairs, such as {ioi: {model: gpt2, pairs: ioi.csv, site: heads}} (docs/scans.md)

# The prompt style and ℓ are found once per model, on this task at its last target. The gate repeats the
# sweep in each condition, with these replicates and its own contexts, and lowers ℓ where retrieval begins earlier.
# Where it must try longer endings than the last token, it does so at these sizes.
localization: {task: boxes, replicates: 4, contexts: 4}

# Clean accuracy, per model, task and target, on replicates × contexts × n_groups questions.
# Under min_accuracy a condition shows no effects; under warn_accuracy its figures carry a warning.
# It also fails if its candidates hold less than min_mass of the probability. min_accuracy: 0 passes anything.
# An experiment with more groups than `study` is judged again at its own n.
gate: {min_accuracy: 0.5, warn_accuracy: 0.8, min_mass: 0.01, replicates: 6, contexts: 2}

seed: 0

fit: # the mixture of Equation 2, with the paper's settings
  learning_rate: 0.05
  batch_size: 512
  max_epochs: 2000
  patience: 200
  positional: density # or bump: a Gaussian of height 1, as in the authors' code
  kl_floor: 1.0e-8 # the least probability in a KL divergence

authors_data: null # for that figure: a folder or URL with their probs_n*_t*.json; null is their site's repository

probes: {regularization: 1.0, max_iterations: 200} # the inverse of scikit-learn's C

# For a paper. One of two columns is about 3.3 inches wide. `rows` cuts each table to its top rows.
export: {width_inches: 6.5, font_points: 8, rows: null}

compute: # resources; changing these reruns nothing
  gpus: 0 # per patch job, for models that do not say; 0 is the CPU
  allow_cpu: false # let a job that asked for GPUs and finds none go on without
  apple_gpu: false
  threads: 8 # per model job, or as many as there are cores
  batch_tokens: null # per matrix product; null suits the device, and running out of memory halves it
  shard_tokens: null # the most work of one patch job, per copy of the model; null is 1e6 on a CPU and 2e7 on GPUs
  cache: null # where models are downloaded; null is Hugging Face's own cache
