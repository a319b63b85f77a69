"""Write docs/reference.md from the signatures and docstrings of the public names: ``make reference``."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import griffe

import meg_xr as mx

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference.md"
MODULES = {"mx": mx, "mx.features": mx.features, "mx.viz": mx.viz, "mx.simulate": mx.simulate}
INTRODUCTION = """# API reference

The public functions and classes, after `import meg_xr as mx`. [Python API](api.md) shows how they fit together, and the
[glossary](glossary.md) explains the terms. `make reference` writes this page from the docstrings.
"""
_HEADING = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)


def public(prefix: str) -> dict[str, Any]:
    """A module's functions and classes, by the name that a user types."""
    module = MODULES[prefix]
    found = {f"{prefix}.{name}": getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    return {name: item for name, item in found.items() if callable(item)}


def parameters(item: Any) -> list[inspect.Parameter]:
    """Those of a function or of a class's constructor. Errors and warnings have none of their own."""
    if inspect.isclass(item) and issubclass(item, Exception):
        return []
    return list(inspect.signature(item).parameters.values())


def described(item: Any) -> dict[str, str]:
    """The text of each parameter in the docstring."""
    sections = griffe.Docstring(inspect.getdoc(item) or "").parse("numpy", warnings=False)
    listed = (section.value for section in sections if section.kind is griffe.DocstringSectionKind.parameters)
    return {entry.name.lstrip("*"): entry.description for entries in listed for entry in entries}


def _markdown(text: str) -> str:
    return text.strip().replace("``", "`")


def _signature(name: str, item: Any) -> str:
    bare = inspect.Signature([one.replace(annotation=one.empty) for one in parameters(item)])
    lines = textwrap.wrap(
        re.sub(r"(?<!,) ", "\0", f"{name}{bare}"), 100, subsequent_indent="    ", break_on_hyphens=False
    )
    return "```text\n" + "\n".join(lines).replace("\0", " ") + "\n```"


def _table(item: Any) -> str:
    rows = ["| Parameter | Meaning |", "|---|---|"]
    for text, group in groupby(described(item).items(), key=lambda pair: pair[1]):
        meaning = " ".join(_markdown(text).split()).replace("|", r"\|")
        rows.append(f"| {', '.join(f'`{name}`' for name, _ in group)} | {meaning} |")
    return "\n".join(rows)


def _entry(name: str, item: Any) -> Iterator[str]:
    summary, *sections = _HEADING.split(inspect.getdoc(item) or "")
    yield f"### {name}"
    if inspect.isfunction(item) or parameters(item):
        yield _signature(name, item)
    yield _markdown(summary)
    for heading, text in zip(sections[::2], sections[1::2], strict=True):
        if heading == "Parameters":
            yield _table(item)
        elif heading == "Examples":
            yield f"```text\n{text.strip()}\n```"
        else:
            yield f"**{heading}:** {_markdown(text)}"


def reference() -> str:
    """The whole page."""
    index = ["| Module | Names |", "|---|---|"]
    blocks = []
    for prefix in MODULES:
        links = (f"[{name.rpartition('.')[2]}](#{name.replace('.', '').lower()})" for name in public(prefix))
        index.append(f"| `{prefix}` | {', '.join(links)} |")
        blocks += [f"## {prefix}", *(block for pair in public(prefix).items() for block in _entry(*pair))]
    return "\n\n".join([INTRODUCTION.strip(), "\n".join(index), *blocks]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
