"""What a build shows of Snakemake's events, and of the time left."""

from math import isnan, nan
from pathlib import Path

import pytest
from snakemake import cli as snakemake

from bindlib.commands.display import Countdown, Display
from bindlib.commands.jobs import Jobs, logger_flag

SNAKEFILE = """
rule all:
    input: "good", "bad"
rule good:
    output: touch("good")
rule bad:
    output: "bad"
    log: "a, b.log"
    shell: "echo 'the cause' > {log:q}; exit 1"
"""


def built(*arguments):
    Path("Snakefile").write_text(SNAKEFILE)
    display = Display(Path("build.log"), lambda: nan)
    with pytest.raises(SystemExit):
        snakemake.main([logger_flag(display.jobs), *arguments, "--cores", "1", "--keep-going", "--quiet", "all"])
    return display


def test_jobs_are_counted_and_a_failure_is_explained_whatever_snakemake_prints(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    display = built("all")
    assert (display.jobs.done, display.jobs.total, display.jobs.running) == (1, 3, {})
    assert display.causes() == ["A job of the rule bad failed. Its log is a, b.log.\nthe cause"]
    assert "No rule to produce nothing" in built("nothing").causes()[0]


def counted_down(*seen):
    countdown = Countdown()
    for now, work in seen:
        countdown.note(now, work)
    return countdown.seconds(seen[-1][0])


def test_the_time_left_follows_the_measured_speed_without_the_time_of_loading():
    assert counted_down((0, 100), (500, 100), (600, 90), (660, 80)) == 480
    assert counted_down((0, 100), (600, 90), (660, 80), (720, 80)) == 960


@pytest.mark.parametrize("work", [[100, 100, 100], [100, 100, 90], [nan] * 3, [100, 90, 80, 200]])
def test_no_time_is_given_without_a_measured_speed(work):
    assert isnan(counted_down(*enumerate(work)))


def test_only_patching_shows_a_time_and_not_while_a_gate_may_change_the_work(monkeypatch):
    display, shown = Display(Path("build.log"), lambda: 10_000 - clock), {}
    monkeypatch.setattr("time.monotonic", lambda: clock)
    display._next_measurement = 0
    for step, rules in enumerate([["localize"], ["gate"], ["patch", "gate"], ["patch"], ["fit"]]):
        display.jobs = Jobs(1, 9, dict(enumerate(rules)))
        for clock in range(400 * step, 400 * step + 400, 100):  # noqa: B007
            shown[" ".join(rules)] = display._state()
    assert shown.pop("patch") == "1 of 9 jobs done, patching; about 2.4 h of patching left"
    assert not any("left" in state for state in shown.values())
