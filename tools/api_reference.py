"""Write docs/api.md from the docstrings of all that `dlm_jax` exports.

tools/run python -m tools.api_reference
"""

import ast
import inspect
import itertools
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dlm_jax
from dlm_jax.decoding import decoder

PAGE = Path(__file__).parents[1] / "docs/api.md"
# Each section holds the names that are defined under these packages.
_SECTIONS = {
    "Experiments": ("api", "tasks"),
    "Models": ("checkpoints", "policies", "models"),
    "Decoding": ("inference",),
    "Built-in rules": ("methods",),
    "Writing a rule": ("decoding",),
    "Writing an estimator": ("training",),
    "Errors": ("errors",),
}
_PACKAGES = {"Static": "decoding", "PerRequest": "decoding"}
# Other parts of the library call these methods, but users are not promised them.
_INTERNAL = (
    "arranged",
    "decoder",
    "check_fits",
    "for_model",
    "slowest",
    "advance",
    "add",
    "of",
    "showing",
    "for_rule",
    "with_block",
    "inner_rules",
    "is_writable",
    "texts",
    "source",
    "asked",
    "can_use_blocks",
    "layers_with",
    "copies_of_keys",
    "splits",
)


def page() -> str:
    names = sorted(vars(dlm_jax)["__all__"], key=str.lower)
    exported = {name: getattr(dlm_jax, name) for name in names}
    sections: dict[str, list[str]] = {title: [] for title in _SECTIONS}
    for name, value in exported.items():
        package = (_PACKAGES | {"Vocabulary": "decoding"}).get(name) or (
            inspect.getmodule(value) or dlm_jax
        ).__name__.split(".")[1]
        sections[next(title for title, own in _SECTIONS.items() if package in own)].append(name)
    blocks = [
        "# API reference",
        "This is all that `import dlm_jax` offers. `tools/api_reference.py` writes the page from "
        "the docstrings.",
        "\n".join(
            f"- **{title}:** " + ", ".join(f"`{name}`" for name in names)
            for title, names in sections.items()
        ),
    ]
    for title, names in sections.items():
        blocks.append(f"## {title}")
        for name in names:
            blocks += [f"### `{name}`", *_entry(name, exported[name])]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _entry(name: str, value: Any) -> Iterator[str]:
    if name in _PACKAGES:  # An annotation is described by the text that follows its assignment.
        body = ast.parse(inspect.getsource(decoder)).body
        pairs = ((ast.unparse(of), following) for of, following in itertools.pairwise(body))
        yield next(
            ast.literal_eval(of.value)
            for line, of in pairs
            if line.startswith(f"{name} =") and isinstance(of, ast.Expr)
        )
        return
    tree = ast.parse(textwrap.dedent(inspect.getsource(value)))
    node: Any = tree if inspect.ismodule(value) else tree.body[0]
    fields = [of for of in node.body if isinstance(of, ast.AnnAssign) and _is_public(of.target)]
    if isinstance(node, ast.FunctionDef):
        yield _code(name, _parameters(node))
    elif name == "Engine":
        (init,) = (of for of in node.body if getattr(of, "name", "") == "__init__")
        yield _code(name, _parameters(init))
    elif name not in ("Observation", "Canvas") and fields and not inspect.ismodule(value):
        yield _code(name, list(_fields(value, fields)))
    yield _markdown(ast.get_docstring(node) or "")
    if not isinstance(node, ast.FunctionDef):
        yield "\n".join(_members(node))


def _members(node: ast.ClassDef | ast.Module) -> Iterator[str]:
    """List the public fields, methods and functions that have docstrings of their own."""
    for member, following in itertools.pairwise([*node.body, None]):
        name, text = "", None
        if isinstance(member, ast.FunctionDef | ast.ClassDef) and _is_public(member):
            name, text = member.name, ast.get_docstring(member)
            is_property = any("property" in ast.unparse(of) for of in member.decorator_list)
            if isinstance(member, ast.FunctionDef) and not is_property:
                name += f"({', '.join(_parameters(member))})"
            text = text or ("" if isinstance(node, ast.Module) else None)
        elif (
            isinstance(member, ast.AnnAssign)
            and isinstance(following, ast.Expr)
            and _is_public(member.target)
        ):
            name, text = ast.unparse(member.target), ast.literal_eval(following.value)
        if text is not None:
            yield f"- `{name}`" + f": {' '.join(text.split())}" * bool(text)


def _is_public(node: Any) -> bool:
    name = str(getattr(node, "name", None) or node.id)
    return not name.startswith("_") and name not in _INTERNAL


def _parameters(function: ast.FunctionDef) -> list[str]:
    for argument in ast.walk(function.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return [ast.unparse(function.args).removeprefix("self").removeprefix(", ")]


def _fields(kind: type, fields: list[ast.AnnAssign]) -> Iterator[str]:
    """A default is shown as its value if that is plain, and otherwise as the source writes it."""
    parameters, is_positional = inspect.signature(kind).parameters, True
    for field in fields:
        own = parameters[ast.unparse(field.target)]
        if own.kind == own.KEYWORD_ONLY and is_positional:
            is_positional = False
            yield "*"
        if isinstance(own.default, int | float | str | None):
            yield f"{own.name}={own.default!r}"
        elif field.value and own.default is not own.empty:
            written = ast.unparse(field.value)
            yield f"{own.name}={'...' if 'field(' in written else written}"
        else:
            yield own.name


def _code(name: str, parameters: list[str]) -> str:
    call = textwrap.fill(f"{name}({', '.join(parameters)})", 96, subsequent_indent="    ")
    return f"```text\n{call}\n```"


def _markdown(docstring: str) -> str:
    """Turn the sections Args and Attributes into lists."""
    text = re.sub(r"^(Args|Attributes):\n", "", docstring, flags=re.MULTILINE)
    text = re.sub(r"^    (\w+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    return re.sub(r"^        ", "  ", text, flags=re.MULTILINE)


if __name__ == "__main__":
    PAGE.write_text(page())
