PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint envs/constraints.txt --editable
# OVERLAY may name a further config file, such as one with your GPUs.
STUDY = --configfile workflow/presets/$(PRESET).yaml $(OVERLAY)
PUBLISHED := published-smollm3 published-smollm3-music published-smollm2
SHARED_TABLES := task_table layer_sweep effects_by_position agreement group_count mixture_scores mixture_weights \
	noise_ceiling position_probes robustness subspaces

.PHONY: report install lint test test-slow bench gpu-check published $(PUBLISHED) published-circuits schema

report: install
	@$(BIN)/bindlib run

install: .venv/installed

.venv/installed: pyproject.toml envs/constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) '.[dev]'
	touch $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/snakefmt --check workflow
	$(BIN)/snakemake --lint

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup

test-slow: install
	$(BIN)/pytest -m slow

bench: install
	$(INSTALL) '.[bench]'
	$(BIN)/python scripts/benchmark.py --n 10 --width 4 --replicates 2
	$(BIN)/python scripts/benchmark.py --n 20 --width 4 --replicates 1 --pairs 8 --repeats 1
	$(BIN)/python scripts/benchmark.py --model random:lfm2-350m --replicates 1 --pairs 8 --repeats 1
	$(BIN)/python scripts/benchmark.py --model random:qwen3.5-0.8b --replicates 1 --pairs 8 --repeats 1
	$(BIN)/python scripts/benchmark_calls.py
	$(BIN)/python scripts/benchmark_stream.py
	$(BIN)/python scripts/benchmark_scan.py
	$(BIN)/python scripts/benchmark_circuits.py
	$(BIN)/python scripts/benchmark_build.py
	$(BIN)/python scripts/benchmark_host.py
	$(BIN)/python scripts/benchmark_drift.py

# Installs nothing: it uses the Python that is at hand, as on a bare GPU image with pytest. Among the engine's tests is
# a user's first job, which loads a saved checkpoint with no network.
gpu-check: export PYTHONPATH := $(CURDIR)
gpu-check: export HF_HUB_OFFLINE := 1
gpu-check:
	$(PYTHON) -c "import sys, torch; torch.cuda.is_available() or sys.exit('torch finds no GPU here.')"
	$(PYTHON) -m pytest --quiet tests/engine; status=$$?; \
	for shape in gemma-2-2b qwen2.5-7b; do \
		$(PYTHON) scripts/benchmark.py --model random:$$shape --dtype bfloat16 --task music --n 20 --width 4 \
			--replicates 10 --pairs 64 || status=1; \
	done; $(PYTHON) scripts/benchmark_stream.py 8b || status=1; exit $$status

published: $(PUBLISHED) published-circuits

published-smollm3: PRESET := smollm3
published-smollm3: PAGES := results/studies/smollm3
published-smollm3: TABLES := $(SHARED_TABLES) positional_confusion reflexive_pointer length_control filler_padding \
	paraphrases authors_data
published-smollm3: PICTURES := effects_by_position

published-smollm3-music: PRESET := smollm3-music
published-smollm3-music: STUDY += --config 'experiments={layer_sweep: [], probes: []}'
published-smollm3-music: PAGES := results/studies/smollm3-music
published-smollm3-music: TABLES := task_table effects_by_position positional_confusion
published-smollm3-music: PICTURES := effects_by_position

published-smollm2: PRESET := published
published-smollm2: PAGES := results
published-smollm2: TABLES := $(SHARED_TABLES) within_prompt better_mixture natural_errors attention_heads
published-smollm2: PICTURES := effects_by_position natural_errors attention_heads

$(PUBLISHED): published-%: install
	$(BIN)/bindlib run $(TABLES) $(STUDY)
	$(BIN)/bindlib run all $(PICTURES:%=$(PAGES)/figures/%.svg) $(STUDY)
	$(BIN)/python scripts/publish.py results/published/$* \
		$(PAGES)/report/scorecard.csv $(TABLES:%=$(PAGES)/report/%.csv) $(PICTURES:%=$(PAGES)/figures/%.svg)

published-circuits: PRESET := circuits
published-circuits: FILES := $(addprefix results/studies/circuits/figures/, binding_circuits.csv repair.csv binding_circuits.svg)
published-circuits: install
	$(BIN)/bindlib run $(FILES) $(STUDY)
	$(BIN)/python scripts/publish.py results/published $(FILES)

schema: install
	$(BIN)/python -c "import json, bindlib.study.config as c; print(json.dumps(c.Config.model_json_schema(), indent=2))" \
		> workflow/schemas/config.schema.json
