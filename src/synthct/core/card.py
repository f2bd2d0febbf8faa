"""A model's card: all that prediction needs besides the weights. It names no patient or path."""

from typing import Literal

from pydantic import Field

from synthct.core.recipe import Recipe
from synthct.core.settings import Settings
from synthct.core.version import __version__

MODEL_FORMAT = 1


class Scope(Settings):
    """What the training scans looked like.

    Attributes:
        cases: How many were learned from.
        fingerprints: A one-way hash of the voxels of each source used, validation included.
        kvp: The tube voltage of the training CTs, which defines the HU scale.
    """

    cases: int
    fingerprints: tuple[str, ...] = ()
    kvp: float | None = None


class Scores(Settings):
    """Errors inside the body, in HU, as means over the validation cases."""

    cases: int
    mae: float
    rmse: float
    bone_mae: float | None


class Effort(Settings):
    """How the weights came about.

    Attributes:
        started_from: The checksum of the model that was fine-tuned.
        feature_network: The checksum of the frozen network of the feature loss.
    """

    steps: int
    minutes: float
    hardware: str
    started_from: str | None = None
    feature_network: str | None = None


class Card(Settings):
    """The content of a model's `card.json`."""

    format_version: int = MODEL_FORMAT
    made_by_version: str = __version__
    description: str = ""
    modality: Literal["MR", "CBCT"]
    channels: tuple[str, ...] = Field(min_length=1)
    region: str | None = None
    recipe: Recipe
    scope: Scope
    validation: Scores | None = None
    effort: Effort
    weights_sha256: str = ""
