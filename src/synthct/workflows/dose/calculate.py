"""`synthct dose calculate`: the dose of a plan on one CT."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from synthct.core.dose import Dose
from synthct.core.progress import Progress, silent
from synthct.core.results import NOT_IN_JSON
from synthct.core.scan import Scan
from synthct.core.volume import Array, Volume
from synthct.dosimetry.calculation import DEFAULT_SETTINGS, DoseSettings, Noise, calculate_doses
from synthct.dosimetry.delivery import Delivery
from synthct.dosimetry.density import CurveSource, load_density_curve
from synthct.dosimetry.machines import GENERIC_BEAM_MODEL, MachineSource
from synthct.io.images import ImageSource
from synthct.io.rt.dose import require_free_dose_file, write_dose
from synthct.io.rt.plan import PlanSource, read_plan
from synthct.io.rt.registration import RegistrationSource, read_registration
from synthct.io.rt.structures import StructureSource, read_structures
from synthct.recalculation.densities import Patient, matter_of, on_dose_grid, read_ct
from synthct.recalculation.placement import Treatment, place_plan, with_frame_of
from synthct.storage.paths import require_no_input_in
from synthct.storage.safe_write import together
from synthct.workflows.dose.report import calculation_page
from synthct.workflows.outputs import ReportChoice, Reporter


@dataclass(frozen=True)
class Calculation:
    """How a dose was calculated. Show `beam_model` wherever the dose is shown."""

    beam_model: str
    plan: str
    machine: str
    field_tesla: float
    isocentre_mm: Sequence[float]
    noise: Noise
    settings: DoseSettings


@dataclass(frozen=True, eq=False)
class CalculatedDose:
    """Dose to medium for the plan's whole course, with 0 outside the body."""

    output: Path | None
    maximum_gy: float
    calculation: Calculation
    notes: Sequence[str]
    dose: Dose = field(metadata=NOT_IN_JSON)
    report: Path | None = None


def calculate(
    ct: ImageSource,
    plan: PlanSource,
    output: str | PathLike[str] | None = None,
    *,
    machine: MachineSource | None = None,
    density_curve: CurveSource | None = None,
    structures: StructureSource | None = None,
    registration: RegistrationSource | None = None,
    isocentre_mm: Sequence[float] | None = None,
    settings: DoseSettings = DEFAULT_SETTINGS,
    report: ReportChoice = True,
    anonymous: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> CalculatedDose:
    """Calculate a photon plan by Monte Carlo, with a generic beam model.

    Args:
        ct: A CT or synthetic CT, in HU.
        plan: An RTPLAN.
        output: An RTDOSE to write, or an image if it has such a suffix.
        machine: A bundled machine's name or a TOML file; by default the one that the plan matches.
        density_curve: A TOML file of HU against density; by default a generic one.
        structures: For their density overrides.
        registration: A rigid REG that links the plan's frame of reference to the CT's.
        isocentre_mm: Instead, where in the CT to put the plan's isocentre.
        report: An HTML file to write, in place of the one beside `output`; False for none.
        anonymous: Leave patients, case names and files out of the report.
    """
    path = None if output is None else Path(output)
    if path:
        require_no_input_in(path, (ct, plan, structures, registration, machine, density_curve))
        require_free_dose_file(path, overwrite=overwrite)
    reporter = Reporter.of(report, path, anonymous=anonymous, overwrite=overwrite)
    curve = load_density_curve(density_curve)
    links = None if registration is None else read_registration(registration)
    contours = None if structures is None else read_structures(structures)
    read = with_frame_of(read_plan(plan), contours)
    scan = read_ct(ct, name="the CT")
    treatment = place_plan(read, scan, machine=machine, links=links, isocentre_mm=isocentre_mm)
    listed = contours.structures if contours else ()
    matter = matter_of(scan, curve, settings, listed)
    patient = on_dose_grid([matter], listed, settings, links=links)
    (volume,), calculation = deliver(treatment, patient, settings, progress=progress)
    dose = as_dose(volume, scan, treatment, name=f"the dose on {scan.name}")
    notes = [*scan.notes, *treatment.notes, *patient.notes]
    result = CalculatedDose(
        path, float(volume.array.max()), calculation, notes, dose, reporter.path
    )
    with together():
        if path:
            reporter.withdraw()
            write_dose(dose, path, overwrite=overwrite, comment=GENERIC_BEAM_MODEL)
        reporter.write(lambda: calculation_page(result, scan))
    return result


def deliver(
    treatment: Treatment,
    patient: Patient,
    settings: DoseSettings,
    *,
    region: Array | None = None,
    progress: Progress,
) -> tuple[list[Volume], Calculation]:
    """Return the dose in each of the patient's images. `region` is where noise is judged."""
    delivery = Delivery(treatment.plan, treatment.machine, treatment.placement)
    doses, noise = calculate_doses(
        patient.densities, delivery, settings, region=region, progress=progress
    )
    calculation = Calculation(
        beam_model=GENERIC_BEAM_MODEL,
        plan=treatment.plan.name,
        machine=treatment.machine_name,
        field_tesla=treatment.machine.field_tesla,
        isocentre_mm=treatment.isocentre_mm.tolist(),
        noise=noise,
        settings=settings,
    )
    return [dose.with_array(dose.array * patient.body) for dose in doses], calculation


def as_dose(volume: Volume, scan: Scan, treatment: Treatment, *, name: str) -> Dose:
    """Label a calculated dose with the patient whose image it lies on, and with its plan."""
    return Dose(
        volume,
        kind="PHYSICAL",
        summation="PLAN",
        plan_uid=treatment.plan.uid,
        identity=scan.identity or treatment.plan.identity,
        name=name,
    )
