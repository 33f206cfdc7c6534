"""Tables and paragraphs as LaTeX or Markdown, in which users' words stay text."""

import re
from collections.abc import Sequence
from math import isnan

from pylatexenc.latexencode import unicode_to_latex

from bindlib.figures.chart import Text
from bindlib.figures.labels import SYMBOL, with_subscripts

FORMATS = (".tex", ".md")
_LONG = 40  # letters, beyond which a LaTeX column wraps
_BEYOND_PYLATEXENC = {"−": "$-$", "‖": r"$\|$", "[": "{[}", "|": r"\textbar{}"}  # `\\ [` would begin an argument
_SPECIAL = re.compile(f"({SYMBOL.pattern}|[{re.escape(''.join(_BEYOND_PYLATEXENC))}])")


def number(value: float, digits: int = 2) -> str:
    return "–" if isnan(value) else f"{float(value):z.{digits}f}".replace("-", "−")


def interval(low: float, high: float, digits: int = 2) -> str:
    return "no interval" if isnan(low) else f"[{number(low, digits)}, {number(high, digits)}]"


def estimate(value: float, low: float = float("nan"), high: float = float("nan"), *_: float, digits: int = 2) -> str:
    return number(value, digits) + ("" if isnan(low) else f" {interval(low, high, digits)}")


def paragraph(text: str, suffix: str) -> str:
    return _latex(text) if suffix == ".tex" else _markdown(text)


def tables(noted: Sequence[tuple[Sequence[str], Text]], suffix: str) -> str:
    """Each table under its notes, which in LaTeX are comments. That needs the package booktabs."""
    return "\n".join((_tabular if suffix == ".tex" else _pipes)(*one) for one in noted)


def _tabular(notes: Sequence[str], table: Text) -> str:
    lines = [f"% {' '.join(note.split())}" for note in notes]
    if table.header:
        is_long = [max(map(len, column)) > _LONG for column in zip(table.header, *table.rows, strict=True)]
        columns = "".join(rf"p{{{0.55 / sum(is_long):.2f}\linewidth}}" if long else "l" for long in is_long)
        header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in (table.header, *table.rows))
        lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        lines.append(r"\end{tabular}")
    return "\n".join(lines) + "\n"


def _pipes(notes: Sequence[str], table: Text) -> str:
    cells = [list(map(_markdown, row)) for row in (table.header, *table.rows)]
    rows = [f"| {' | '.join(row)} |" for row in (cells[0], ["---"] * len(cells[0]), *cells[1:]) if row]
    return "\n".join([*(f"{_markdown(note)}\n" for note in notes), *rows]) + "\n"


def _latex(text: str) -> str:
    def piece(found: re.Match[str]) -> str:
        if found["plain"]:
            return unicode_to_latex(found["plain"], unknown_char_warning=False)
        return _BEYOND_PYLATEXENC.get(found[0]) or SYMBOL.sub(r"$\1_\\mathrm{\2}$", found[0])

    return re.sub(f"{_SPECIAL.pattern}|(?P<plain>.)", piece, " ".join(text.split()))


def _markdown(text: str) -> str:
    """An underscore within a word marks nothing."""
    escaped = re.sub(r"[\\`*|<>$~&]|\](?=\()|(?<![^\W_])_|_(?![^\W_])|^[#+-]", r"\\\g<0>", text)
    return with_subscripts(escaped).replace("\n", "<br>")
