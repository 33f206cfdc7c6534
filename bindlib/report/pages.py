"""Fill a template and write the page. Every value is escaped, so users' words stay text."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from bindlib.store.files import write_atomically

_TEMPLATES = Environment(
    loader=PackageLoader("bindlib.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
# Keys keep their order, which is that of a page's selectors.
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}


def write_page(path: Path, template: str, **values: Any) -> None:
    write_atomically(path, _TEMPLATES.get_template(template).render(**values).encode())


def write_plotly(folder: Path) -> None:
    """One copy serves all the pages of a folder."""
    path, script = folder / "plotly.min.js", get_plotlyjs().encode()
    if not path.exists() or path.read_bytes() != script:
        write_atomically(path, script)
