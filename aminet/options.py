"""Typed options, from which a command's flags and its config keys are generated."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from aminet.errors import AminetError
from aminet.text import similar


def split_commas(value: Any) -> Any:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value if isinstance(value, list) else [value]


Names = Annotated[list[str], BeforeValidator(split_commas)]


def option(default: Any, metavar: str, description: str, *, repeat: bool = False) -> Any:
    """A field that is also a flag. With `repeat`, each use of the flag is one item."""
    extra: dict[str, Any] = {"metavar": metavar, "repeat": repeat}
    return Field(default=default, description=description, json_schema_extra=extra)


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    flagless: ClassVar[frozenset[str]] = frozenset()  # Inherited options that a command lacks.

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Validated, with any fault named as its flag."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            faults = []
            for fault in error.errors():
                name, message = ".".join(map(str, fault["loc"])), fault["msg"]
                if fault["type"] == "extra_forbidden":
                    like = similar(name, cls.model_fields)
                    message = "No such option" + (f". Did you mean {like[0]}?" if like else "")
                flag = f"--{name.replace('_', '-')}: " if name else ""
                faults.append(flag + message.removeprefix("Value error, "))
            raise AminetError("; ".join(faults)) from None

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> Self:
        """From those of the values that are this class's."""
        return cls.model_validate({k: v for k, v in values.items() if k in cls.model_fields})


MAX_BYTES = 2**23


def read_toml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise AminetError(f"{path}: over {MAX_BYTES // 2**20} MiB.")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise AminetError(
            f"{path}: not valid TOML in UTF-8: {error}. Put codes and names in quotes."
        ) from None
