"""Options that several commands share."""

import tomllib
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from synthct.core.errors import InputError

Changes = Annotated[list[str] | None, Parameter(name="--set", json_list=False)]
Device = Annotated[Literal["auto", "cpu", "cuda", "mps"], Parameter(help="Where networks run.")]
Precision = Annotated[
    Literal["auto", "float32", "bfloat16"],
    Parameter(help="By default bfloat16 where the hardware has it."),
]


def parse_changes(assignments: Iterable[str] | None, **named: object) -> dict[str, Any]:
    """Read `KEY=VALUE` texts, and add the `named` values that were given.

    A value is TOML, a bare word, or nothing, which unsets the key.
    """
    changes: dict[str, Any] = {}
    for assignment in assignments or ():
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set {assignment} has no value. Write it as KEY=VALUE.")
        try:
            changes[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            changes[key] = text or None
    return changes | {key: value for key, value in named.items() if value is not None}
