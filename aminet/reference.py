"""The reference that --help and the OpenAPI document give. Each rule is written once, in the
docstring of the module that holds it, or in the description of its field."""

import ast
import inspect
import textwrap
import tokenize
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any, get_args

from pydantic import BaseModel

WIDTH = 100


def rules(*modules: str) -> str:
    """The docstrings of these modules, which are not imported: some take seconds."""
    return "\n\n\n".join(map(_docstring, modules))


def _docstring(module: str) -> str:
    spec = find_spec(module)
    if not (spec and spec.origin):
        raise ModuleNotFoundError(module)
    with tokenize.open(spec.origin) as file:  # Only its first token: `aminet` reads some to start.
        return inspect.cleandoc(
            ast.literal_eval(next(tokenize.generate_tokens(file.readline)).string)
        )


def described(options: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, str | None]]:
    """Each field's name and description, and then those of the tables inside it."""
    for name, field in options.model_fields.items():
        key = prefix + (field.alias or name)
        yield key, field.description
        for inner, path in _tables(field.annotation, key):
            yield from described(inner, f"{path}.")


def _tables(annotation: Any, key: str) -> Iterator[tuple[type[BaseModel], str]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation, key
    is_by_name = getattr(annotation, "__origin__", None) is dict
    for each in get_args(annotation):
        yield from _tables(each, key + '."NAME"' * is_by_name)


def entry(name: str, text: str | None) -> str:
    return f"{name}\n{textwrap.indent(textwrap.fill(text or '', WIDTH - 4), ' ' * 4)}"
