"""The limits that a dose comparison is judged by, which a site can edit."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Literal, Self, TypeAlias

from pydantic import Field, model_validator

from synthct.core.settings import Settings, load_settings
from synthct.metrics.gamma import GammaCriterion

Statistic: TypeAlias = Literal["D98", "D95", "D50", "D2", "mean"]


class GammaSettings(Settings):
    """How gamma is computed, and the criterion and pass rate that decide the verdict."""

    dose_percent: float = Field(default=2.0, gt=0, le=100)
    distance_mm: float = Field(default=2.0, gt=0, le=10)
    pass_percent: float = Field(default=95.0, gt=1, le=100)
    threshold_percent: float = Field(default=10.0, ge=0, lt=100)
    mode: Literal["global", "local"] = "global"

    @property
    def criterion(self) -> GammaCriterion:
        return GammaCriterion(self.dose_percent, self.distance_mm)


class DoseTolerances(Settings):
    """Limits on evaluated minus reference dose, in percent of the prescription.

    Attributes:
        origin: Where the limits come from; it is printed with every verdict.
        target_statistics: The largest difference among these is judged, in each target.
        organ_review_percent: For the organs' D2 and mean; by default they are only reported.
        cohort_pass_percent: The share of patients that must be within `target_fail_percent`.
        aliases: For each preferred structure name, the other names that it goes by.
    """

    origin: str = "this site's own"
    target_review_percent: float = Field(default=1.0, gt=0)
    target_fail_percent: float = Field(default=2.0, gt=0)
    target_statistics: tuple[Statistic, ...] = Field(
        default=("D98", "D95", "D50", "D2", "mean"), min_length=1
    )
    organ_review_percent: float | None = Field(default=None, gt=0)
    cohort_pass_percent: float = Field(default=95.0, gt=1, le=100)
    gamma: GammaSettings = GammaSettings()
    aliases: Mapping[str, tuple[str, ...]] = {}

    @model_validator(mode="after")
    def _review_comes_first(self) -> Self:
        if self.target_review_percent > self.target_fail_percent:
            raise ValueError("target_review_percent must not exceed target_fail_percent.")
        return self


DEFAULT_TOLERANCES = DoseTolerances(
    origin="synthct's proposal; 2% in 95% of patients is from Korsholm et al., Radiat Oncol 9:16"
)


def dose_tolerances(
    source: str | PathLike[str] | DoseTolerances | None = None,
    *,
    aliases: Mapping[str, Sequence[str]] | None = None,
    local: bool = False,
) -> DoseTolerances:
    """Return the defaults or a TOML file's limits, with further aliases or local gamma."""
    if source is None or isinstance(source, DoseTolerances):
        found = source or DEFAULT_TOLERANCES
    else:
        found = load_settings(DoseTolerances, Path(source))
        if "origin" not in found.model_fields_set:
            found = found.changed(origin=Path(source).name)
    gamma = found.gamma.changed(mode="local") if local else found.gamma
    return found.changed(gamma=gamma, aliases={**found.aliases, **(aliases or {})})
