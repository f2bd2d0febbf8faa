"""The gamma index (Low et al., Medical Physics 25:656, 1998)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from synthct.core.errors import InputError
from synthct.core.parallel import spans, thread_map
from synthct.core.volume import Array, Volume
from synthct.sampling.rasterise import coverage
from synthct.sampling.resample import resample

MAP_LIMIT = 2.0
_POINTS_PER_TASK = 20_000


@dataclass(frozen=True)
class GammaCriterion:
    """The dose difference and distance-to-agreement criteria."""

    dose_percent: float
    distance_mm: float

    def __str__(self) -> str:
        return f"{self.dose_percent:g}%/{self.distance_mm:g}mm"


@dataclass(frozen=True)
class GammaDetails:
    """The settings behind the pass rates. `GammaAnalysis` explains them.

    Attributes:
        points: The number of reference voxels that are analysed.
        points_not_covered: The number that are left out because the evaluated grid misses them.
    """

    mode: str
    normalisation_gy: float
    threshold_percent: float
    points: int
    points_not_covered: int


class GammaAnalysis:
    """The gamma analysis of two doses in one frame of reference.

    The evaluated dose is interpolated on shells a tenth of the distance criterion apart. A dose of
    one plane is searched in that plane.
    """

    def __init__(
        self,
        reference: Volume,
        evaluated: Volume,
        *,
        normalisation_gy: float,
        threshold_percent: float = 10.0,
        mode: Literal["global", "local"] = "global",
        include: Array | None = None,
    ) -> None:
        """Select the reference voxels to analyse.

        Args:
            normalisation_gy: The 100% dose, for the threshold and for a global dose criterion.
            threshold_percent: The low-dose threshold. Reference voxels below it are left out.
            mode: `local` takes the dose criterion as a percentage of each voxel's reference dose.
            include: A mask that restricts the analysis to these reference voxels.
        """
        chosen = reference.array >= max(normalisation_gy * threshold_percent / 100, 1e-30)
        if include is not None:
            chosen &= include
        self._analysed = chosen & coverage(evaluated.grid, reference.grid)
        points = int(np.count_nonzero(self._analysed))
        beyond = int(np.count_nonzero(chosen)) - points
        self.details = GammaDetails(mode, normalisation_gy, threshold_percent, points, beyond)
        if not points:
            raise InputError(
                f"No reference voxel has {threshold_percent:g}% of {normalisation_gy:.4g} Gy and "
                "lies in the evaluated dose grid, so gamma has nothing to judge. Check the "
                "prescription, and that the doses belong together."
            )
        # One axis order for every input, so that the search points do not depend on the file's.
        ordered = resample(evaluated, evaluated.grid.reordered(), fill=None)
        self.evaluated = ordered.with_array(np.ascontiguousarray(ordered.array))
        self._reference = reference
        self._where = np.flatnonzero(self._analysed)
        self._doses_gy = reference.array[self._analysed].astype(np.float32)
        self._scale_gy = (
            self._doses_gy.astype(np.float64)
            if mode == "local"
            else np.full(points, float(normalisation_gy))
        )

    def pass_percent(self, criterion: GammaCriterion) -> float:
        """Return the percentage of the analysed voxels whose gamma is at most 1."""
        gamma = self._search(criterion, enough=1.0, limit=1.0)
        return 100 * int(np.count_nonzero(gamma <= 1)) / len(gamma)

    def map(self, criterion: GammaCriterion) -> Volume:
        """Return gamma on the reference grid: at most `MAP_LIMIT`, and NaN where left out."""
        gamma = np.full(self._analysed.shape, np.nan, np.float32)
        gamma[self._analysed] = self._search(criterion, enough=0.0, limit=MAP_LIMIT)
        return self._reference.with_array(np.minimum(gamma, MAP_LIMIT))

    def _search(self, criterion: GammaCriterion, *, enough: float, limit: float) -> Array:
        from synthct.metrics.gamma_search import search, search_tree  # numba is slow to load.

        grid = self.evaluated.grid
        tree = search_tree(tuple(size > 1 for size in grid.shape), limit)
        to_evaluated = np.linalg.inv(grid.affine) @ self._reference.grid.affine
        voxels_per_distance = criterion.distance_mm / grid.spacing_mm

        def work(part: slice) -> Array:
            return search(
                self.evaluated.array,
                self._where[part],
                self._analysed.shape,
                to_evaluated,
                self._doses_gy[part],
                self._scale_gy[part] * (criterion.dose_percent / 100),
                voxels_per_distance,
                tree,
                enough,
                limit,
            )

        return np.concatenate(thread_map(work, spans(len(self._where), most=_POINTS_PER_TASK)))
