"""`synthct dose calculate`: the dose of a plan on one CT."""

from collections.abc import Sequence
from functools import partial
from os import PathLike
from pathlib import Path

from synthct.core.arguments import checked_arguments
from synthct.core.progress import Progress, silent
from synthct.core.structures import StructureSet
from synthct.core.verdict import reasons
from synthct.dosimetry.calculation import DEFAULT_SETTINGS, DoseSettings
from synthct.dosimetry.density import CurveSource, load_density_curve
from synthct.dosimetry.machines import GENERIC_BEAM_MODEL, MachineSource, machine_for
from synthct.io.formats.image_file import require_written_format
from synthct.io.images import ImageSource, has_image_suffix
from synthct.io.rt.dose import write_dose
from synthct.io.rt.plan import PlanSource, read_plan
from synthct.io.rt.registration import RegistrationSource
from synthct.io.rt.structures import StructureSource
from synthct.qa.dose.validity import patient_checks
from synthct.recalculation.calculation import as_dose, deliver
from synthct.recalculation.densities import density_image, on_dose_grid
from synthct.recalculation.overrides import bolus_structures
from synthct.recalculation.placement import on_machine, place_plan, with_frame_of
from synthct.report.scans import provenance_warnings
from synthct.sampling.rasterise import in_frame
from synthct.storage.ownership import is_marked
from synthct.workflows.dose.report import calculation_page
from synthct.workflows.dose.results import CalculatedDose
from synthct.workflows.inputs import optional_registration, optional_structures, read_ct
from synthct.workflows.outputs import Outputs, Place, ReportChoice


@checked_arguments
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
        structures: For their density overrides, couch and bolus.
        registration: A rigid REG that links the plan's frame of reference to the CT's.
        isocentre_mm: Instead, where in the CT to put the plan's isocentre.
        report: An HTML file to write, in place of the one beside `output`; False for none.
        anonymous: Leave patients, case names and files out of the report.

    Example:
        >>> synthct.dose.calculate("CT", "RP.dcm", "dose.dcm").calculation.machine
        'linac'
    """
    path = None if output is None else Path(output)
    inputs = (ct, plan, structures, registration, machine, density_curve)
    outputs = Outputs(overwrite=overwrite, inputs=inputs)
    if path and has_image_suffix(path):
        require_written_format(path)
    if path:
        marks = [GENERIC_BEAM_MODEL] if has_image_suffix(path) else ["RTDOSE", "synthct"]
        outputs.claim(Place(path, None, partial(is_marked, marks=marks)))
    outputs.claim_report(report, path, anonymous=anonymous)
    curve = load_density_curve(density_curve)
    contours = optional_structures(structures) or StructureSet(())
    read = with_frame_of(read_plan(plan), contours)
    chosen = machine_for(read, machine)
    bolus = bolus_structures(contours, read)
    scan = read_ct(ct, name="the CT")
    links = optional_registration(registration, scan)
    treatment = on_machine(place_plan(read, scan, links=links, isocentre_mm=isocentre_mm), *chosen)
    # Only densities are taken from the structures, so the others may lie in any frame.
    used = [
        s
        for s in contours.structures
        if s.density_override or s.kind in ("BOLUS", "SUPPORT") or s.number in bolus
    ]
    placed = tuple(in_frame(s, scan.grid.frame_uid, links=links) for s in used)
    matter = density_image(scan, curve, settings, contours.structures)
    patient = on_dose_grid([matter], StructureSet(placed), curve, settings, plan=read)
    (volume,), calculation = deliver(treatment, patient, settings, progress=progress)
    dose = as_dose(volume, scan, treatment, name=f"the dose on {scan.name}")
    patients = [scan.identity, contours.identity, read.identity if isocentre_mm is None else None]
    warnings = [*provenance_warnings(scan.provenance), *reasons(patient_checks(patients))]
    notes = [*warnings, *scan.notes, *treatment.notes, *patient.notes]
    result = CalculatedDose(
        path, float(volume.array.max()), calculation, notes, dose, outputs.report
    )
    with outputs:
        if path:
            with outputs.staged(path) as staged:
                write_dose(dose, staged, comment=GENERIC_BEAM_MODEL)
        outputs.write_report(lambda: calculation_page(result, scan))
    return result
