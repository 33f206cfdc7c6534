import subprocess
import sys

from tests.studies import ROOT

# What a bare GPU image lacks.
BARE = """
import runpy, sys
sys.modules.update(dict.fromkeys(["polars", "plotly", "snakemake", "sklearn", "scipy", "pydantic", "nnsight"]))
"""
BENCHMARK = """
sys.path.insert(0, "scripts")
sys.argv = "benchmark.py --model random:tiny --n 5 --pairs 4 --repeats 2 --width 2".split()
runpy.run_path("scripts/benchmark.py", run_name="__main__")
"""
COLLECT = "import pytest; sys.exit(pytest.main(['--collect-only', 'tests/engine']))"


def bare(code):
    return subprocess.run(
        [sys.executable, "-c", BARE + code], cwd=ROOT, check=True, capture_output=True, text=True
    ).stdout


def test_the_engines_tests_need_none_of_the_analysis_libraries():
    assert "test_stepping" in bare(COLLECT)


def test_the_benchmark_runs_on_random_weights_without_the_analysis_libraries_and_its_baseline_agrees():
    output = bare(BENCHMARK)
    assert float(output.partition("logits within ")[2].split()[0]) < 1e-4
