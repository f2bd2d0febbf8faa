"""The methods, by the name that recipes use."""

from collections.abc import Mapping
from typing import Any

from synthct.core.errors import InputError
from synthct.core.recipe import Recipe
from synthct.core.settings import Settings, parse_settings, suggestion
from synthct.learning.method import Method
from synthct.learning.methods.multiplanar_gan import MultiplanarGan
from synthct.learning.methods.patch_flow import PatchFlow
from synthct.learning.methods.volume_flow import VolumeFlow

METHODS: dict[str, type[Method[Any]]] = {
    "patch-flow": PatchFlow,
    "volume-flow": VolumeFlow,
    "multiplanar-gan": MultiplanarGan,
}


def checked_settings(method: str, values: Mapping[str, Any], *, name: object) -> Settings:
    """Check a method's name and its own settings."""
    if method not in METHODS:
        raise InputError(f"{name}: unknown method '{method}'. {suggestion(method, METHODS)}")
    return parse_settings(METHODS[method].settings_type, values, name=name)


def build_method(recipe: Recipe, *, channels: int, name: object = "The recipe") -> Method[Any]:
    """Return a recipe's method, with new weights."""
    settings = checked_settings(recipe.method, recipe.settings, name=name)
    return METHODS[recipe.method](settings, channels=channels)
