"""The metrics of an evaluation, formatted for both the terminal and the report."""

from collections.abc import Mapping
from typing import TypeVar

from synthct.metrics.evaluation import Evaluation
from synthct.metrics.statistics import PairedDifference
from synthct.report.blocks import Table, number

Value = TypeVar("Value")

_HEADINGS = {
    "mae": ("MAE (HU)", ".1f"),
    "mean_error": ("Mean error (HU)", ".1f"),
    "depth_error_mean_mm": ("Depth error (mm)", ".2f"),
    "depth_error_signed_mean_mm": ("Signed depth error (mm)", "+.2f"),
    "depth_error_p95_mm": ("Depth error, 95th percentile (mm)", ".2f"),
    "gas_mae": ("Gas MAE (HU)", ".1f"),
    "soft_tissue_mae": ("Soft-tissue MAE (HU)", ".1f"),
    "bone_mae": ("Bone MAE (HU)", ".1f"),
    "psnr": ("PSNR (dB)", ".2f"),
    "ssim": ("SSIM", ".4f"),
    "ms_ssim": ("MS-SSIM", ".4f"),
    "psnr_2023": ("PSNR 2023 (dB)", ".2f"),
    "ssim_2023": ("SSIM 2023", ".4f"),
    "dice": ("Dice", ".3f"),
    "hd95_mm": ("HD95 (mm)", ".2f"),
    "missed_labels": ("Missed labels", ".0f"),
    "covered_percent": ("Mask scored (%)", ".1f"),
}
_PER_CASE = (
    "mae",
    "mean_error",
    "depth_error_mean_mm",
    "bone_mae",
    "psnr",
    "ms_ssim",
    "dice",
    "covered_percent",
)


def headed(values: Mapping[str, Value]) -> dict[tuple[str, str], Value]:
    """Return the metrics that are displayed, keyed by their heading and number format."""
    return {heading: values[name] for name, heading in _HEADINGS.items() if name in values}


def scores(result: Evaluation) -> dict[str, str]:
    """Return one case's formatted metrics by heading, without those of each tissue."""
    whole = {name: value for name, value in result.figures().items() if not name.endswith("_mae")}
    return {heading: number(v, form) or "-" for (heading, form), v in headed(whole).items()}


def case_figures(result: Evaluation) -> dict[tuple[str, str], float]:
    """Return the metrics that a cohort's table shows for each case."""
    return headed({name: value for name, value in result.figures().items() if name in _PER_CASE})


def tissue_table(result: Evaluation, caption: str = "") -> Table:
    rows = [
        (name.replace("_", " "), f"{t.voxels:,}", number(t.mae, ".1f"), number(t.mean_error, ".1f"))
        for name, t in result.tissues.items()
    ]
    return Table(("Tissue in the real CT", "Voxels", "MAE (HU)", "Mean error (HU)"), rows, caption)


def paired_table(paired: Mapping[str, PairedDifference], caption: str = "") -> Table:
    """List how the first method differs from the second."""
    rows = []
    for (heading, form), d in headed(paired).items():
        low, high = (number(end, form) for end in d.interval_95)
        interval = low and f"{low} to {high}"
        rows.append((heading, d.count, number(d.mean, form), interval, number(d.p_value, ".3g")))
    columns = ("First minus second", "Cases", "Mean", "95% interval", "Wilcoxon p")
    return Table(columns, rows, caption)
