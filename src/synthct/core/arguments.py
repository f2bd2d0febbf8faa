"""Check the arguments of a public function against its annotations."""

import functools
import inspect
import numbers
import types
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin

import numpy as np

from synthct.core.errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])

_PLAIN: dict[object, tuple[tuple[type, ...], str]] = {
    float: ((numbers.Real,), "a number"),
    int: ((numbers.Integral,), "a whole number"),
    bool: ((numbers.Integral, np.bool_), "True or False"),
    str: ((str,), "text"),
    types.NoneType: ((types.NoneType,), "None"),
}


def checked_arguments(function: Function) -> Function:
    """Refuse a wrong number, flag or choice with an InputError, and accept settings as a dict."""

    @functools.wraps(function)
    def call(*arguments: object, **keywords: object) -> object:
        annotations = inspect.get_annotations(function)
        for name in keywords.keys() & annotations.keys():
            keywords[name] = _checked(name, keywords[name], _kinds(annotations[name], function))
        return function(*arguments, **keywords)

    return cast(Function, call)


def _kinds(annotation: Any, function: Callable[..., Any]) -> tuple[Any, ...]:
    try:
        kind = eval(annotation, function.__globals__) if isinstance(annotation, str) else annotation
    except NameError:  # The type is imported only for type checking, as it is slow to load.
        return (Any,)
    return get_args(kind) if get_origin(kind) in (Union, types.UnionType) else (kind,)


def _checked(name: str, value: object, kinds: tuple[Any, ...]) -> object:
    expected = []
    for kind in sorted(kinds, key=lambda kind: not hasattr(kind, "model_fields")):
        if get_origin(kind) is Literal:
            fits, words = value in get_args(kind), " or ".join(get_args(kind))
        elif kind in _PLAIN:
            fits, words = isinstance(value, _PLAIN[kind][0]), _PLAIN[kind][1]
        elif hasattr(kind, "model_fields") and isinstance(value, Mapping):
            from synthct.core.settings import parse_settings  # pydantic is slow to load.

            return parse_settings(kind, value, name=name)
        elif hasattr(kind, "model_fields"):
            fits, words = isinstance(value, kind), f"a {kind.__name__}"
        elif get_origin(kind) is Mapping:
            fits, words = isinstance(value, Mapping), "a dict"
        else:
            return value  # Images and paths are checked by their readers.
        if fits:
            return value
        expected.append(words)
    raise InputError(f"{name}={value!r} is not possible. Pass {' or '.join(expected)}.")
