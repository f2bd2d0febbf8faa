"""One case of `synthct dose check`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from synthct.core.dose import Dose
from synthct.core.errors import InputError
from synthct.core.frames import FrameLinks, place_in_frame
from synthct.core.plan import Plan
from synthct.core.progress import Progress
from synthct.core.provenance import Provenance
from synthct.core.results import NOT_IN_JSON
from synthct.core.scan import Scan
from synthct.core.structures import Structure, StructureSet
from synthct.core.verdict import Check, overall, reasons
from synthct.core.volume import Array, Volume
from synthct.dosimetry.calculation import DoseSettings
from synthct.dosimetry.density import Bulk, DensityCurve
from synthct.dosimetry.machines import MachineSource
from synthct.io.images import ImageSource
from synthct.io.rt.plan import PlanSource, read_plan
from synthct.io.rt.registration import RegistrationSource, read_registration
from synthct.io.rt.structures import StructureSource, read_structures
from synthct.qa.dose import validity as dose_validity
from synthct.qa.dose.comparison import DoseComparison, compare_doses
from synthct.qa.dose.structure_names import find_targets, with_aliases
from synthct.qa.dose.tolerances import DoseTolerances
from synthct.recalculation.densities import Matter, Patient, matter_of, on_dose_grid, read_ct
from synthct.recalculation.placement import (
    Treatment,
    aim_arc,
    place_plan,
    require_frame,
    with_frame_of,
)
from synthct.sampling.rasterise import rasterise
from synthct.workflows.dose.calculate import Calculation, as_dose, deliver

_ARC_PRESCRIPTION_GY = 2.0
_MAXIMUM_PER_PRESCRIPTION = (0.9, 2.0)


@dataclass(frozen=True, eq=False)
class DoseCheck(DoseComparison):
    """The dose on the synthetic CT (evaluated) against that on the reference image.

    Attributes:
        labels: What to call the two: `CT` or `bulk density` and `sCT`, or `planned` and `today`
            where a registration places the synthetic CT.
        doses: Both, in the reference's frame; None for the cases of a cohort.
        scans: The CT, if there is one, and the synthetic CT, in the reference's frame. Likewise.
        provenance: How the synthetic CT was made, if synthct made it.
    """

    labels: tuple[str, str]
    calculation: Calculation
    doses: tuple[Dose, Dose] | None = field(metadata=NOT_IN_JSON)
    scans: Sequence[Scan] | None = field(metadata=NOT_IN_JSON)
    provenance: Provenance | None


@dataclass(frozen=True)
class CheckOptions:
    """What all the cases of one call share. See `dose_check.check`."""

    arc: str | None
    machine: MachineSource | None
    curve: DensityCurve
    isocentre_mm: Sequence[float] | None
    bulk: Bulk
    prescription_gy: float | None
    target: str | None
    limits: DoseTolerances
    settings: DoseSettings


def check_case(
    ct: ImageSource | None,
    sct: ImageSource,
    plan: PlanSource | None,
    structures: StructureSource | None,
    registration: RegistrationSource | None,
    *,
    options: CheckOptions,
    progress: Progress,
) -> DoseCheck:
    """Read, calculate and compare one case."""
    arc, settings = options.arc, options.settings
    if (plan is None) == (arc is None):
        raise InputError("Pass either a plan, or --arc with the name of a structure.")
    links = None if registration is None else read_registration(registration)
    contours = _structures(structures, options.limits, needed_for=options.target)
    targets = find_targets(contours, options.target)
    synthetic = read_ct(sct, name="the sCT")
    reference = synthetic if ct is None else read_ct(ct, name="the CT")
    treatment = _treatment(plan, reference, contours, links, options)
    real = None if ct is None else reference
    labels, scans, images = _images(real, synthetic, contours, links, options)
    patient = on_dose_grid(images, contours.structures, settings, links=links)
    region = _target_mask(targets, patient, links) if targets else None
    dose_validity.require_covered(patient.covered, region, name=synthetic.name)
    aimed = None if arc is None else _target_mask([contours.named(arc)], patient, links)

    volumes, calculation = deliver(treatment, patient, settings, region=region, progress=progress)
    prescription_gy, source = options.prescription_gy, None
    if aimed is not None:
        prescription_gy = prescription_gy or _ARC_PRESCRIPTION_GY
        source = "the mean in the arc's target"
        scale = prescription_gy / float(volumes[0].array[aimed & patient.tissue].mean())
        volumes = [volume.with_array(volume.array * scale) for volume in volumes]
    elif prescription_gy is None and _fits_prescription(volumes[0], treatment.plan):
        prescription_gy, source = treatment.plan.prescription_gy, "the plan's"
    before, after = (
        as_dose(volume, reference, treatment, name=f"the {label} dose")
        for volume, label in zip(volumes, labels, strict=True)
    )
    comparison = _compared(before, after, patient, contours, prescription_gy, links, options)
    checks = [*comparison.checks, *_validity(volumes[0], patient, region, calculation)]
    checks += dose_validity.sct_verdict_checks(synthetic.provenance, has_ct=ct is not None)
    notes = [*reference.notes, *synthetic.notes, *treatment.notes, *patient.notes]
    comparison = replace(
        comparison,
        verdict=overall(checks),
        reasons=reasons(checks),
        checks=checks,
        prescription_source=source or comparison.prescription_source,
        notes=list(dict.fromkeys([*notes, *comparison.notes])),
    )
    return DoseCheck(
        **vars(comparison),
        labels=labels,
        calculation=calculation,
        doses=(before, after),
        scans=scans,
        provenance=synthetic.provenance,
    )


def _treatment(
    plan: PlanSource | None,
    ct: Scan,
    contours: StructureSet,
    links: FrameLinks | None,
    options: CheckOptions,
) -> Treatment:
    machine = options.machine
    if plan is None:
        return aim_arc(contours.named(options.arc or ""), ct, machine=machine, links=links)
    read = with_frame_of(read_plan(plan), contours)
    return place_plan(read, ct, machine=machine, links=links, isocentre_mm=options.isocentre_mm)


def _compared(
    before: Dose,
    after: Dose,
    patient: Patient,
    contours: StructureSet,
    prescription_gy: float | None,
    links: FrameLinks | None,
    options: CheckOptions,
) -> DoseComparison:
    # Interpolation would otherwise carry the difference between dose to gas and dose to tissue
    # into the walls, where it would pass for a real one.
    in_tissue = np.where(patient.tissue, after.volume.array, before.volume.array)
    return compare_doses(
        before,
        replace(after, volume=after.volume.with_array(in_tissue)),
        structures=contours,
        prescription_gy=prescription_gy,
        target=options.target,
        tolerances=options.limits,
        links=links,
        include=Volume(patient.tissue & patient.covered, patient.grid),
    )


def _structures(
    source: StructureSource | None, limits: DoseTolerances, *, needed_for: str | None
) -> StructureSet:
    if source is None and needed_for:
        raise InputError(f"'{needed_for}' needs a structure set. Pass --structures.")
    read = StructureSet(()) if source is None else read_structures(source)
    return with_aliases(read, limits.aliases)


def _images(
    ct: Scan | None,
    sct: Scan,
    contours: StructureSet,
    links: FrameLinks | None,
    options: CheckOptions,
) -> tuple[tuple[str, str], list[Scan], list[Matter]]:
    """Return the labels, the scans and the two images' matter, in the reference's frame."""
    curve, settings = options.curve, options.settings
    if ct is None:
        own = matter_of(sct, curve, settings)
        return ("bulk density", "sCT"), [sct], [own.in_bulk(options.bulk), own]
    for scan in (ct, sct):
        require_frame(scan.grid.frame_uid, scan.name, links)
    grid = place_in_frame(sct.grid, ct.grid, names=(sct.name, ct.name), links=links)
    placed = replace(Scan.of(Volume(sct.volume.array, grid)), name=sct.name, identity=sct.identity)
    registered = links and sct.grid.frame_uid != ct.grid.frame_uid
    labels = ("planned", "today") if registered else ("CT", "sCT")
    planned = matter_of(ct, curve, settings, contours.structures)
    return labels, [ct, placed], [planned, matter_of(placed, curve, settings)]


def _target_mask(targets: Sequence[Structure], patient: Patient, links: FrameLinks | None) -> Array:
    inside = reduce(np.logical_or, (rasterise(s, patient.grid, links=links).array for s in targets))
    if not (inside & patient.tissue).any():
        raise InputError(
            f"The target {targets[0].name} holds no voxel that is tissue in both images. Check "
            "that the structures and images belong together, or choose another with --target."
        )
    return inside


def _fits_prescription(dose: Volume, plan: Plan) -> bool:
    """A plan may state the prescription of a whole course of which it is only a boost."""
    low, high = _MAXIMUM_PER_PRESCRIPTION
    return bool(plan.prescription_gy and low <= dose.array.max() / plan.prescription_gy <= high)


def _validity(
    dose: Volume, patient: Patient, target: Array | None, calculation: Calculation
) -> list[Check]:
    copied = ~patient.covered | patient.overridden
    return [
        dose_validity.noise_check(calculation.noise),
        dose_validity.copied_check(dose.array, tissue=patient.tissue, copied=copied, target=target),
        dose_validity.gas_check(patient.gas, target),
    ]
