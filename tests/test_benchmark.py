import subprocess
import sys

from tests.studies import ROOT

# What a bare GPU image lacks.
RUN = """
import runpy, sys
sys.modules.update(dict.fromkeys(["polars", "plotly", "snakemake", "sklearn", "nnsight"]))
sys.path.insert(0, "scripts")
sys.argv = "benchmark.py --model random:tiny --n 5 --pairs 4 --repeats 1".split()
runpy.run_path("scripts/benchmark.py", run_name="__main__")
"""


def test_the_benchmark_runs_on_random_weights_without_the_analysis_libraries_and_its_baseline_agrees():
    output = subprocess.run([sys.executable, "-c", RUN], cwd=ROOT, check=True, capture_output=True, text=True).stdout
    assert float(output.partition("logits within ")[2].split()[0]) < 1e-4
