"""How `plan`, `prune`, `unpack` and `check` show what they found."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from math import isnan
from typing import TYPE_CHECKING

from rich import box, filesize
from rich.console import Console
from rich.table import Table

from bindlib.study.overlays import command_for

if TYPE_CHECKING:
    from bindlib.commands.check import Checked
    from bindlib.commands.decide import Offer
    from bindlib.commands.pack import Unpacked
    from bindlib.commands.plan import Line, Work
    from bindlib.commands.prune import Recorded, Unreached

_CONSOLE = Console(markup=False, highlight=False, emoji=False)  # users' words stay text
_PLAN_NOTES = """\
~ marks an estimate. Tokens count whole passes through the model, and a run that experiments share is counted once.
What is left assumes that every condition not yet judged passes the gate."""
_UNFETCHED = """\
Until the target `fetch` has run, a model's arithmetic is unknown (?), and its other estimates assume
32 layers, 32 heads and a width of 4,096."""

_OFFER_NOTES = """\
A size gives that outcome at least four times in five, if the true effect is the one seen. A price leaves out what is
stored, and assumes that no other line is run. The lines of one claim are all needed, but `or` marks an alternative."""
_CONFIG_LEADS = (
    "Put this in the config. Each new entry names its claim, so delete those that you do not want:",
    "A greater width does as well only if the error comes from noise in the cells. For those alternatives:",
)


def say(text: object = "") -> None:
    """A whole line, so that a path or a command can be copied."""
    _CONSOLE.print(str(text), soft_wrap=True)


def show_plan(lines: Sequence["Line"], memory: Mapping[str, str]) -> None:
    columns = ("rows done", "rows left", "tokens left", "FLOP left", "disk left", "minutes")
    for model, own in ((model, list(own)) for model, own in groupby(lines, lambda line: line.model)):
        table = _table(model, *columns)
        for line in own:
            table.add_row(f"{line.experiment}*" if line.shared else line.experiment, *_amounts([line]))
        table.add_section()
        table.add_row("total", *_amounts(own))
        _CONSOLE.print(table)
        if model in memory:
            say(f"A copy of {model} needs {memory[model]}.")
        for line in (line for line in own if line.stopped):
            say(f"{model}, {line.experiment}: {line.stopped} run(s) will not be made; the report says why.")
    if len({line.model for line in lines}) > 1:
        say("All models: " + "; ".join(map(" ".join, zip(_amounts(lines), columns, strict=True))) + ".")
    if any(line.shared for line in lines):
        say("* shares runs with a line above it.")
    say(_PLAN_NOTES)
    if any(isnan(line.left.flops) for line in lines):
        say(_UNFETCHED)
    if any(isnan(line.left.seconds) for line in lines):
        say("A model's minutes are unknown (?) until it has computed a replicate here.")


def show_offers(offers: Sequence["Offer"], configs: Sequence[str]) -> None:
    if not offers:
        say("No claim is undecided, of those whose figures are up to date.")
    if priced := [(offer, offer.work) for offer in offers if offer.work]:
        table = _table("claim", "change", "outcome", "rows", "tokens", "minutes")
        for offer, work in priced:
            rows, tokens, _, _, minutes = _left(work)
            outcome = "?" if offer.way.outcome == "undecided" else offer.way.outcome
            change = offer.way.runs[0].change.replace(", ", "\n")
            table.add_row("or" if offer.is_alternative else offer.label, change, outcome, rows, tokens, minutes)
        _CONSOLE.print(table)
        say(_OFFER_NOTES)
    for offer in (offer for offer in offers if not offer.work):
        say(f"\n{offer.label}: {offer.way.text}")
    for lead, config in zip(_CONFIG_LEADS, configs, strict=False):
        say(f"\n{lead}\n\n{config}")


def show_unreached(studies: Sequence["Recorded"], found: Sequence["Unreached"]) -> None:
    say("Kept: all that these recorded studies reach." if studies else "No recorded study is kept.")
    for study in studies:
        say(f"  {study.name}  {command_for(study.flags)}")
    say()
    for item in found:
        say(f"{filesize.decimal(item.size):>10}  {item.path}")
    say(f"{len(found)} unreached or left over, {filesize.decimal(sum(item.size for item in found))} in all.")


def show_unpacked(unpacked: "Unpacked") -> None:
    say(f"The study {unpacked.name}: {unpacked.added:,} files added, and {unpacked.kept:,} were here already.")
    for path in unpacked.differing:
        say(f"Warning: {path} decides otherwise here than in the pack. Yours is kept.")
    if unpacked.plugins:
        folder = unpacked.config.with_name("inputs")
        say(f"Warning: it has plugins, in {folder}. Building it, and `bindlib prune`, run them: read them first.")
    say("To draw its figures without running a model:")
    say(f"  {command_for(['--configfile', str(unpacked.config)], *unpacked.figures)}")


def show_check(checked: "Checked") -> None:
    design = checked.design
    say(f"{checked.source}" + (f" at {checked.commit}" if checked.commit else ""))
    say(f"{checked.task}, t_entity {design.t_entity}, n {design.n_groups}")
    if checked.memory:
        say(f"It needs {checked.memory}.")
    if checked.error is not None:
        say(f"Fast path: exact. It is {checked.error:.1g} off whole passes, in logits.")
    else:
        say("Fast path: refused." if checked.refusal else "Fast path: not tried, since the engine is `reference`.")
    if checked.by_style:
        table = _table("prompt", "accuracy", "95% interval", "scored form", "its probability", "writes most")
        for style, clean in checked.by_style.items():
            interval = "{:.2f} to {:.2f}".format(*clean.interval or (0, 1))
            prompting, written = clean.dataset.prompting, " ".join(map(repr, clean.top_tokens))
            form = "all" if prompting.all_forms else prompting.form
            table.add_row(style, f"{clean.accuracy:.2f}", interval, form, f"{clean.mass:.2g}", written)
        _CONSOLE.print(table)
        questions = checked.gate.replicates * checked.gate.contexts * design.n_groups
        say(f"{questions} questions per style; chance is {1 / design.n_groups:.2f}.")
        best = checked.by_style[checked.best].dataset
        if fault := best.tokenization.chat_fault:
            say(f"No chat style was tried, since {fault}")
        dropped = best.lexicon.dropped
        say(f"Words dropped under `{checked.best}`: {len(dropped) or 'none'}.")
        for word, reason in dropped.items():
            say(f"  {word!r} {reason}")
    say(checked.advice)


def _table(first: str, *others: str) -> Table:
    table = Table(box=box.SIMPLE, pad_edge=False, collapse_padding=True)
    table.add_column(first, overflow="fold")
    for name in others:
        table.add_column(name, justify="right", overflow="fold")
    return table


def _amounts(lines: Sequence["Line"]) -> list[str]:
    done = sum((line.done for line in lines[1:]), lines[0].done)
    left = sum((line.left for line in lines[1:]), lines[0].left)
    return [_rows(done), *_left(left)]


def _left(left: "Work") -> list[str]:
    """Its rows, tokens, arithmetic, disk and minutes."""
    if not (left.rows or left.tokens):
        return ["0"] * 5
    flops = "?" if isnan(left.flops) else f"~{left.flops:.1e}"
    minutes = "?" if isnan(left.seconds) else f"~{_rounded(left.seconds / 60)}" if left.seconds >= 60 else "<1"
    disk = f"~{filesize.decimal(int(left.disk))}"
    return [_rows(left), f"~{_rounded(left.tokens)}", flops, disk, minutes]


def _rows(work: "Work") -> str:
    return f"~{work.rows:,}" if work.guessed_rows else f"{work.rows:,}"


def _rounded(count: float) -> str:
    return f"{float(f'{count:.2g}'):,.0f}"
