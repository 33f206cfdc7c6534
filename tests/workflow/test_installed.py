"""bindlib as a user gets it: installed outside the checkout, beside this environment's other packages."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SMALL = """
models: {tiny: {source: "random:tiny", prompt: completion, layer: 1}}
plugins: [moved.py]
study: {models: [tiny], n_groups: 4, replicates: 3}
localization: {replicates: 3}
gate: {min_accuracy: 0, replicates: 3}
fit: {max_epochs: 20}
compute: {threads: 1}
"""


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    call(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder, cwd=ROOT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """Of the working tree's files, committed or not."""
    for name in call("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    for step in ("init", "add .", "-c user.name=test -c user.email=test@example.org commit -m test"):
        call("git", *step.split(), cwd=folder)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("package", [wheel, pytest.param(git_url, marks=pytest.mark.slow)])
def test_an_installed_bindlib_takes_a_new_study_to_a_report(package, tmp_path):
    installed, study = tmp_path / "site packages", tmp_path / "my study"
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    call(sys.executable, "-m", "pip", "install", *offline, "--target", installed, package(tmp_path / "source"))
    inactive = os.environ | {"PYTHONPATH": str(installed), "PATH": os.defpath}
    bindlib = installed / "bin" / "bindlib"
    home = call(
        sys.executable, "-c", "from bindlib.commands.project import HOME; print(HOME)", cwd=tmp_path, env=inactive
    )
    assert Path(home.strip()).is_relative_to(installed)

    call(bindlib, "init", study.name, cwd=tmp_path, env=inactive)
    (study / "small.yaml").write_text(SMALL)
    shutil.copy(ROOT / "docs" / "moved.py", study)
    printed = call(bindlib, "run", "--configfile", "small.yaml", cwd=study, env=inactive)

    report = study / "results" / "report" / "index.html"
    assert printed.splitlines()[-1] == str(report) and "tiny" in report.read_text(encoding="utf-8")
    page = (study / "results" / "figures" / "interplay.html").read_text(encoding="utf-8")
    assert "bindlib run interplay --configfile small.yaml" in page
    call(bindlib, "run", "moved", "--configfile", "small.yaml", cwd=study, env=inactive)
    assert "new clause" in (study / "results" / "figures" / "moved.html").read_text(encoding="utf-8")
    assert "0 unreached" in call(bindlib, "prune", cwd=study, env=inactive)
