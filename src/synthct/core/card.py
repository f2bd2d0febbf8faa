"""A model's card: all that prediction needs besides the weights. It names no patient or path."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field, NonNegativeFloat

from synthct.core.recipe import Recipe, Share
from synthct.core.settings import Settings
from synthct.core.version import __version__

CARD_NAME = "card.json"
MODEL_FORMAT = 2

Range: TypeAlias = tuple[float, float]
Base64: TypeAlias = Annotated[
    str, Field(pattern=r"^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?$")
]


class Scope(Settings):
    """What the training scans looked like.

    Attributes:
        cases: How many were learned from.
        fingerprints: A one-way hash of the voxels of each source used, validation included.
        kvp: The tube voltage of the training CTs, which defines the HU scale.
        cut_share: The share of the scans whose body is cut off at the sides.
        stated: The values that their headers give for the sequence and the body part.
        ranges: From the lowest to the highest of each number that their headers give, and from
            the 10th to the 90th percentile of their spacing and of each measure of their images.
    """

    cases: int
    fingerprints: tuple[str, ...] = ()
    kvp: float | None = None
    cut_share: Share = 0.0
    stated: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    ranges: dict[str, Range] = Field(default_factory=dict)


class Anatomy(Settings):
    """What the network saw in the training scans.

    Attributes:
        prototypes: The centres of clusters of its features, each as signed bytes.
        held_out_distances: Of each patient, from prototypes that were made without them.
    """

    prototypes: tuple[Base64, ...] = Field(min_length=1)
    held_out_distances: tuple[NonNegativeFloat, ...] = Field(min_length=2)


class Calibration(Settings):
    """Half the width of a 90% interval is `scale * doubt ** power`, in HU.

    Attributes:
        scales: For what is predicted to be gas, soft tissue and bone.
        highest_median_hu: The largest median half-width in the body of a validation case.
    """

    cases: int
    power: NonNegativeFloat
    scales: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat]
    highest_median_hu: NonNegativeFloat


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
    """The content of a model's `card.json`. Format 1 had no `water` or `anatomy`.

    Attributes:
        water: The errors of a body of water on the validation cases; None unless they are real.
        anatomy: None if the method gives no features, or had one patient or very few steps.
    """

    format_version: int = MODEL_FORMAT
    made_by_version: str = __version__
    description: str = ""
    modality: Literal["MR", "CBCT"]
    channels: tuple[str, ...] = Field(min_length=1)
    region: str | None = None
    recipe: Recipe
    scope: Scope
    validation: Scores | None = None
    water: Scores | None = None
    calibration: Calibration | None = None
    effort: Effort
    weights_sha256: str = ""
    anatomy: Anatomy | None = None
