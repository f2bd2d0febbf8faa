"""One synthetic CT's scores, and what they were computed on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from synthct.core.provenance import Provenance
from synthct.core.results import NOT_IN_JSON
from synthct.core.scan import Scan
from synthct.core.volume import Volume
from synthct.metrics.depth import DepthError
from synthct.metrics.geometry import GeometryScores
from synthct.metrics.image import ImageScores

BODY_MASK = "the body in the real CT, as no mask was given"
_SCORES = ("mae", "mean_error", "psnr", "ssim", "ms_ssim", "psnr_2023", "ssim_2023")


@dataclass(frozen=True, eq=False)
class ScoredImages:
    """The real CT, sCT and scoring mask on one grid. `scans` holds the sCT and CT as read."""

    ct: Volume
    sct: Volume
    mask: Volume
    scans: tuple[Scan, Scan]


@dataclass(frozen=True)
class Evaluation(ImageScores):
    """The result of `evaluate` for one case. `ImageScores` describes the metrics.

    Attributes:
        depth_error: The error in water-equivalent depth.
        mask: A description of where the mask came from.
        voxels_not_covered: Voxels of the mask that are not scored, as an image has no data there.
        range_hu: The fixed range of `psnr`, `ssim` and `ms_ssim`.
        geometry: Dice and HD95, if there were labels.
        provenance: How the sCT was made, if synthct made it.
        images: The images that were scored. None for the cases of a cohort.
    """

    depth_error: DepthError
    mask: str
    voxels_not_covered: int
    range_hu: tuple[float, float]
    geometry: GeometryScores | None
    notes: Sequence[str]
    provenance: Provenance | None
    images: ScoredImages | None = field(metadata=NOT_IN_JSON, compare=False, repr=False)
    report: Path | None = None

    def figures(self) -> dict[str, float]:
        """Return every figure that a table shows, by its column's name."""
        found = {name: getattr(self, name) for name in _SCORES}
        found |= {f"depth_error_{name}": mm for name, mm in vars(self.depth_error).items()}
        for name, tissue in self.tissues.items():
            found |= {f"{name}_mae": tissue.mae, f"{name}_mean_error": tissue.mean_error}
        if geometry := self.geometry:
            for name in ("dice", "hd95_mm", "missed_labels"):
                found[name] = getattr(geometry, name)
        found["covered_percent"] = 100 * self.voxels / (self.voxels + self.voxels_not_covered)
        return found
