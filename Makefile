PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint envs/constraints.txt --editable
STUDY := --configfile workflow/presets/published.yaml
TABLES := task_table layer_sweep effects_by_position agreement group_count mixture_scores mixture_weights \
	noise_ceiling within_prompt better_mixture natural_errors attention_heads
PICTURES := effects_by_position natural_errors attention_heads

.PHONY: report install lint test test-slow bench gpu-check published schema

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
	$(BIN)/python scripts/benchmark_scan.py
	$(BIN)/python scripts/benchmark_build.py
	$(BIN)/python scripts/benchmark_host.py
	$(BIN)/python scripts/benchmark_drift.py

# Installs nothing: it uses the Python that is at hand, as on a bare GPU image with pytest.
gpu-check: export PYTHONPATH := $(CURDIR)
gpu-check:
	$(PYTHON) -c "import sys, torch; torch.cuda.is_available() or sys.exit('torch finds no GPU here.')"
	$(PYTHON) -m pytest --quiet tests/engine; status=$$?; \
	for shape in gemma-2-2b qwen2.5-7b; do \
		$(PYTHON) scripts/benchmark.py --model random:$$shape --dtype bfloat16 --task music --n 20 --width 4 \
			--replicates 10 --pairs 64 || status=1; \
	done; exit $$status

published: install
	$(BIN)/snakemake $(TABLES) $(STUDY)
	$(BIN)/snakemake $(STUDY)
	mkdir -p results/published
	cp results/report/scorecard.csv $(TABLES:%=results/report/%.csv) results/published/
	$(BIN)/snakemake $(PICTURES:%=results/figures/%.svg) $(STUDY)
	cp $(PICTURES:%=results/figures/%.svg) results/published/

schema: install
	$(BIN)/python -c "import json, bindlib.study.config as c; print(json.dumps(c.Config.model_json_schema(), indent=2))" \
		> workflow/schemas/config.schema.json
