"""Read and validate every kind of settings file."""

import difflib
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar

import pydantic

from synthct.core.errors import InputError


class Settings(pydantic.BaseModel):
    """Frozen, validated settings. An unknown key is refused, with the nearest one suggested."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggestion(key, cls.model_fields)}")
        return values

    def changed(self, **values: Any) -> Self:
        """Return a validated copy with these values changed."""
        return parse_settings(type(self), {**dict(self), **values}, name="The settings")


SettingsT = TypeVar("SettingsT", bound=Settings)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the choice nearest to a mistyped word, or lists them all."""
    choices = list(choices)
    if close := difflib.get_close_matches(str(word), choices, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(choices)}."


def read_toml(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Correct that line: text needs straight quotes, a "
            "Windows path single ones, a number a decimal point rather than a comma, and a pasted "
            "line may hide special spaces."
        ) from error
    if not values:
        raise InputError(f"{path} holds no settings. Write them in it, or leave the file out.")
    return values


def parse_settings(kind: type[SettingsT], values: Mapping[str, Any], *, name: object) -> SettingsT:
    """Validate `values`. An error message starts with `name` and lists each bad key."""
    try:
        return kind.model_validate(values)
    except pydantic.ValidationError as error:
        errors = error.errors()
        # A list whose only item is wrong is also reported as too short.
        holders = {e["loc"][:depth] for e in errors for depth in range(len(e["loc"]))}
        problems = [_in_words(e) for e in errors if e["loc"] not in holders]
        raise InputError(f"{name}: {' '.join(problems)}") from error


def _in_words(problem: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"]))
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "missing":
        message = "This is missing."
    elif problem["type"] != "value_error":
        message += f", not {problem['input']!r}."
    return f"{key}: {message}" if key else str(message)


def load_settings(kind: type[SettingsT], path: Path) -> SettingsT:
    """Read and validate a TOML file."""
    return parse_settings(kind, read_toml(path), name=path)
