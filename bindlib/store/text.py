"""Read the files that people write: UTF-8 text, and YAML whose values keep their spelling.

YAML would read `1.10` as 1.1 and `off` as false. Here every value is text, and its setting gives it a type.
"""

import re
import unicodedata
from pathlib import Path
from typing import Any

import yaml

from bindlib.errors import BindlibError

MAX_FILE_BYTES = 1_000_000
MAX_VALUES = 500_000  # of a YAML file, with its aliases written out

_CURLY = tuple("“”„‘’‚")
_NULLS = ("", "~", "null", "Null", "NULL")
_EXPONENTIAL = re.compile(r"[-+]?\d*\.?\d+[eE][-+]?\d+")  # YAML takes 1e-5 for text, since it lacks a point
_JSON_TAGS = [f"tag:yaml.org,2002:{kind}" for kind in ("null", "bool", "int", "float")]


class Unquoted(str):
    """A value that stood without quotes."""


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise BindlibError(f"{path.name} cannot be read: {error.strerror}.") from None
    if len(content) > limit:
        raise BindlibError(f"{path.name} is over the limit of {limit:,} bytes. Shorten it.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BindlibError(f"{path.name} is not UTF-8 text. Save it as UTF-8.") from None


def read_words(path: Path) -> str:
    """Text in which it makes no difference how an accent was encoded."""
    return unicodedata.normalize("NFC", read_text(path))


def parse_yaml(text: str) -> Any:
    """Mappings, lists and text. A key that has no value, or `null`, gets None, and so does an empty file."""
    try:
        return _or_none(yaml.load(text, _Loader))
    except yaml.MarkedYAMLError as error:
        line = f"in line {error.problem_mark.line + 1}, " if error.problem_mark else ""
        raise BindlibError(f"{line}{error.problem}. Correct the YAML.") from None
    except yaml.YAMLError:
        raise BindlibError("it holds a character that is not text. Save it as UTF-8.") from None
    except RecursionError:
        raise BindlibError("it is nested without end. Remove the alias that refers to itself.") from None


def as_json(given: Any) -> Any:
    """For values that no setting gives a type: an unquoted number, truth value or null is read as one."""
    if isinstance(given, dict):
        return {key: as_json(item) for key, item in given.items()}
    if isinstance(given, list | tuple):
        return list(map(as_json, given))
    if not isinstance(given, Unquoted):
        return given
    if _EXPONENTIAL.fullmatch(given):
        return float(given)
    tag = yaml.resolver.Resolver().resolve(yaml.ScalarNode, given, (True, False))
    return yaml.safe_load(given) if tag in _JSON_TAGS else str(given)


def _or_none(value: Any) -> Any:
    return None if isinstance(value, Unquoted) and value in _NULLS else value


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        values, characters = _measure(node, {})
        if values > MAX_VALUES or characters > 10 * MAX_FILE_BYTES:
            raise BindlibError(f"its aliases expand past the limit of {MAX_VALUES:,} values or 10 MB. Use fewer.")
        return super().construct_document(node)

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        return {str(key): _or_none(value) for key, value in super().construct_mapping(node, deep).items()}

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if not isinstance(node, yaml.ScalarNode):
            return super().construct_object(node, deep)
        if node.style in ("'", '"'):
            return node.value
        if not node.style and node.value.startswith(_CURLY) and node.value.endswith(_CURLY):
            raise _fault(node, f"{node.value} has curly quotes, which YAML takes for text: use straight ones")
        return Unquoted(node.value)


def _measure(node: yaml.Node, known: dict[yaml.Node, tuple[int, int]]) -> tuple[int, int]:
    """How many values and characters a node stands for. On the way, a repeated key is refused."""
    if isinstance(node, yaml.ScalarNode):
        return 1, len(node.value)
    if node not in known:
        children = node.value
        if isinstance(node, yaml.MappingNode):
            children, seen = [child for pair in node.value for child in pair], set()
            for key in (key for key in children[::2] if isinstance(key, yaml.ScalarNode)):
                if key.value in seen:
                    raise _fault(key, f"the key {key.value!r} is given twice: join the two")
                seen.add(key.value)
        sizes = [_measure(child, known) for child in children]
        known[node] = 1 + sum(size[0] for size in sizes), sum(size[1] for size in sizes)
    return known[node]


def _fault(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
