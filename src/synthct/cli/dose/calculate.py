"""`synthct dose calculate`, and the options and lines that `dose check` shares."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

import synthct
from synthct.cli.options import REPORTING, Output, Reporting
from synthct.cli.output import show, show_lines

if TYPE_CHECKING:
    from synthct.dosimetry.calculation import DoseSettings
    from synthct.recalculation.calculation import Calculation
    from synthct.workflows.dose.results import CalculatedDose

Machine = Annotated[
    str | None,
    Parameter(help="linac, mr-linac-0.35t, mr-linac-1.5t or a TOML file. By default the plan's."),
]
Curve = Annotated[
    Path | None, Parameter(help="A TOML file with the site's curve from HU to density.")
]
Isocentre = Annotated[
    tuple[float, float, float] | None,
    Parameter(help="X Y Z in the CT, in mm: move the plan there.", allow_leading_hyphen=True),
]


@Parameter(name="*", group="Monte Carlo")
@dataclass(frozen=True)
class Engine:
    """What is not given keeps its default in `DoseSettings`.

    Attributes:
        voxel_mm: The voxel size of the dose grid. Default 2.
        noise_percent: Target statistical uncertainty of the smoothed dose, in %. Default 2.
        smoothing_mm: The sigma of the filter that denoises the dose; 0 for none. Default 2.
        seed: The same seed gives the same dose on any number of threads. Default 0.
        max_histories: Stop after this many photons, even if the target is not reached.
        whole_image: Treat the whole image as the body, as for a slab phantom.
        ignore_overrides: Report the structure set's density overrides without applying them.
    """

    voxel_mm: float | None = None
    noise_percent: float | None = None
    smoothing_mm: float | None = None
    seed: int | None = None
    max_histories: int | None = None
    whole_image: bool = False
    ignore_overrides: bool = False


def calculate(
    ct: Path,
    plan: Path,
    /,
    *,
    output: Output,
    machine: Machine = None,
    density_curve: Curve = None,
    structures: Path | None = None,
    registration: Path | None = None,
    isocentre: Isocentre = None,
    engine: Engine | None = None,
    common: Reporting = REPORTING,
) -> None:
    """Calculate a photon plan by Monte Carlo. The beam model is generic: not for treating.

    Args:
        ct: A CT or synthetic CT.
        plan: An RTPLAN.
        output: The RTDOSE to write, or a NIfTI, MHA or NRRD file.
        structures: An RTSTRUCT, for its density overrides, couch and bolus.
        registration: A rigid REG, where the plan and the CT are in different frames.
    """
    given = dict(locals())
    given |= {
        "isocentre_mm": given.pop("isocentre"),
        "settings": dose_settings(given.pop("engine")),
    }
    result = common.run(synthct.dose.calculate, given)
    show(result, _describe, json=common.json)


def dose_settings(engine: Engine | None, **others: float | None) -> DoseSettings:
    """Check the options that were given."""
    from synthct.dosimetry.calculation import DEFAULT_SETTINGS

    given = vars(engine or Engine()) | others
    return DEFAULT_SETTINGS.changed(**{key: v for key, v in given.items() if v is not None})


def show_calculation(calculation: Calculation) -> None:
    """Print how a dose was calculated."""
    settings, isocentre = calculation.settings, calculation.isocentre_mm
    show_lines(
        calculation.beam_model,
        f"Machine: {calculation.machine}, {abs(calculation.field_tesla):g} T. "
        f"Isocentre: {', '.join(f'{mm:.1f}' for mm in isocentre)} mm.",
        f"Dose to medium from {calculation.noise.histories:,} histories, in {settings.voxel_mm:g} "
        f"mm voxels, smoothed with a sigma of {settings.smoothing_mm:g} mm.",
    )


def _describe(result: CalculatedDose) -> None:
    from synthct.qa.dose.validity import noise_check

    show_calculation(result.calculation)
    show_lines(
        noise_check(result.calculation.noise).message,
        *result.notes,
        f"Wrote {result.output}, with a maximum of {result.maximum_gy:.2f} Gy for all fractions.",
    )
