"""Write api.md from the docstrings. With --check, only say whether it is up to date."""

import argparse
import dataclasses
import importlib
import inspect
import re
import sys
from pathlib import Path

PAGE = Path(__file__).with_suffix(".md")
MODULES = {  # and the name that each goes by
    "batchline": "bl",
    "batchline.order": "bl.order",
    "batchline.vision": "vision",
    "batchline.text": "text",
    "batchline.recipes": "recipes",
    "batchline.integrations.accelerate": "accelerate",
    "batchline.integrations.keras": "keras",
    "batchline.integrations.transformers": "transformers",
}
CLASSES_WITH_MEMBERS = ("Dataset", "Loader")
GIVEN = ("Dataset", "Order", "Report")  # classes that users do not call
OPERATORS = ("__getitem__", "__iter__", "__len__")
CONSTANTS = {  # which cannot have docstrings
    "DROP": "What a function given to `map` returns to leave its row out.",
    "LAYOUT_LABELS": "The name of each of the `labels` in a batch from `recipes.layouts`.",
}
FRAMEWORKS = ("torch", "keras", "transformers")
FRAMEWORKS += ("accelerate", "accelerate.state", "accelerate.utils")
INTRODUCTION = """\
# API reference

This page is made from the docstrings by `python docs/api.py`.

```python
import batchline as bl
from batchline import recipes, text, vision
```"""


class StandIn(type):
    """Takes a framework's place, so that the page is the same whether or not that is installed."""

    def __getattr__(cls, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return StandIn(name, (), {})


def page(undocumented):
    """The whole text. Names that lack a docstring are added to the list."""
    contents, sections = ["| Module | Names |", "|---|---|"], []
    for path, prefix in MODULES.items():
        module = importlib.import_module(path)
        sections += [f"## `{path}`", markdown(module.__doc__)]
        links = []
        for name, value in public(module):
            title = name if "integrations" in path else f"{prefix}.{name}"
            links.append(f"[{name}](#{title.replace('.', '').lower()})")
            sections += entry("###", title, name, value, undocumented)
            for member, attribute in members(value):
                sections += entry("####", f"{name}.{member}", member, attribute, undocumented)
        contents.append(f"| `{path}` | {', '.join(links)} |")
    return "\n\n".join([INTRODUCTION, "\n".join(contents), *sections]) + "\n"


def public(module):
    own = [
        name
        for name, value in vars(module).items()
        if getattr(value, "__module__", None) == module.__name__ and not name.startswith("_")
    ]
    pairs = [(name, getattr(module, name)) for name in getattr(module, "__all__", own)]
    return [(name, value) for name, value in pairs if not inspect.ismodule(value)]


def members(value):
    """What users call on a class. The methods of ops, orders and callbacks are called for them."""
    if getattr(value, "__name__", None) not in CLASSES_WITH_MEMBERS:
        return []
    return [
        (name, member)
        for name, member in vars(value).items()
        if inspect.isfunction(member) or isinstance(member, property)
        if not name.startswith("_") or (name in OPERATORS and member.__doc__)
    ]


def entry(level, title, name, value, undocumented):
    heading = f"{level} `{title}`"
    if not callable(value) and not isinstance(value, property):
        text = CONSTANTS.get(name)
    else:
        text = value.__doc__
        if dataclasses.is_dataclass(value) and text.startswith(f"{name}("):  # made by dataclass
            text = None
    if not text:
        undocumented.append(title)
    is_called = callable(value) and name not in GIVEN
    code = [f"```python\n{signature(name, value)}\n```"] if is_called else []
    return [heading, *code, markdown(text or "")]


def signature(name, value):
    """As a call is written: with defaults, without types, and wrapped as the formatter would."""
    function = value.__init__ if inspect.isclass(value) else value
    given = inspect.signature(function).parameters if inspect.isfunction(function) else {}
    bare = [p.replace(annotation=p.empty) for p in given.values() if p.name != "self"]
    text = str(inspect.Signature(bare))[1:-1].replace("'", '"')
    if len(name) + len(text) < 98:
        return f"{name}({text})"
    parts = re.split(r", (?![^()]*\))", text)
    return "\n".join([f"{name}(", *(f"    {part}," for part in parts), ")"])


def markdown(docstring):
    """Prose stays as it is. Arguments become tables, and indented code is fenced."""
    blocks = []
    for block in inspect.cleandoc(docstring).split("\n\n"):
        first, _, rest = block.partition("\n")
        if first in ("Args:", "Attributes:"):
            items = re.findall(r"^    (\S[^:]*): (.*(?:\n     .*)*)", rest, re.MULTILINE)
            rows = [f"| {'Argument' if first == 'Args:' else 'Attribute'} | Meaning |", "|---|---|"]
            for names, meaning in items:
                cell = " ".join(meaning.split()).replace("|", r"\|")
                rows.append(f"| `{names.replace(', ', '`, `')}` | {cell} |")
            block = "\n".join(rows)
        elif first in ("Returns:", "Raises:"):
            block = f"**{first}** {' '.join(rest.split())}"
        elif first.startswith("    "):
            block = "```python\n" + re.sub(r"(?m)^    ", "", block) + "\n```"
        blocks.append(block)
    return "\n\n".join(blocks)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    is_check = parser.parse_args().check
    sys.modules.update({name: StandIn(name, (), {}) for name in FRAMEWORKS})
    text = page(undocumented := [])
    if undocumented:
        sys.exit(f"These lack a docstring: {', '.join(undocumented)}")
    if not is_check:
        PAGE.write_text(text, "utf-8", newline="\n")
    elif PAGE.read_text("utf-8") != text:
        sys.exit(f"{PAGE.name} is stale. Run `python docs/api.py`.")


if __name__ == "__main__":
    main()
