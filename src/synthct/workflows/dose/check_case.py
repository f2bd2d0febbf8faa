"""One case of `synthct dose check`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path

import numpy as np

from synthct.core.errors import InputError
from synthct.core.frames import FrameLinks, place_in_frame
from synthct.core.progress import Progress
from synthct.core.scan import Scan
from synthct.core.structures import Structure, StructureSet
from synthct.core.verdict import Check
from synthct.core.volume import Array, Volume
from synthct.dosimetry.calculation import DoseSettings
from synthct.dosimetry.density import Bulk, DensityCurve
from synthct.dosimetry.machines import MachineSource
from synthct.io.images import ImageSource
from synthct.io.rt.plan import PlanSource, read_plan
from synthct.io.rt.registration import RegistrationSource
from synthct.io.rt.structures import StructureSource, read_structures
from synthct.qa.dose import validity
from synthct.qa.dose.comparison import compare_doses
from synthct.qa.dose.inputs import fits_prescription
from synthct.qa.dose.structure_names import find_targets, with_aliases
from synthct.qa.dose.tolerances import DoseTolerances
from synthct.recalculation.calculation import Calculation, as_dose, deliver
from synthct.recalculation.densities import (
    DensityImage,
    DoseGridImages,
    density_image,
    on_dose_grid,
)
from synthct.recalculation.placement import (
    Treatment,
    aim_arc,
    place_plan,
    require_frame,
    with_frame_of,
)
from synthct.sampling.rasterise import rasterise
from synthct.workflows.dose.results import DoseCheck
from synthct.workflows.inputs import optional_registration, read_ct

_ARC_PRESCRIPTION_GY = 2.0


@dataclass(frozen=True)
class CheckOptions:
    """What all the cases of one call share. See `synthct.dose.check`."""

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
    report: Path | None = None,
    progress: Progress,
) -> DoseCheck:
    """Read, calculate and compare one case."""
    arc, settings = options.arc, options.settings
    if (plan is None) == (arc is None):
        raise InputError("Pass either a plan, or --arc with the name of a structure.")
    links = optional_registration(registration)
    contours = _structures(structures, options.limits, needed_for=options.target)
    targets = find_targets(contours, options.target)
    synthetic = read_ct(sct, name="the sCT")
    reference = synthetic if ct is None else read_ct(ct, name="the CT")
    treatment = _treatment(plan, reference, contours, links, options)
    real = None if ct is None else reference
    labels, scans, images = _images(real, synthetic, contours, links, options)
    patient = on_dose_grid(images, contours.structures, settings, links=links)
    region = _target_mask(targets, patient, links) if targets else None
    validity.require_covered(patient.covered, region, name=synthetic.name)
    aimed = None if arc is None else _target_mask([contours.named(arc)], patient, links)

    volumes, calculation = deliver(treatment, patient, settings, region=region, progress=progress)
    prescription_gy, source = options.prescription_gy, "given"
    if aimed is not None:
        prescription_gy = prescription_gy or _ARC_PRESCRIPTION_GY
        source = "the mean in the arc's target"
        scale = prescription_gy / float(volumes[0].array[aimed & patient.tissue].mean())
        volumes = [volume.with_array(volume.array * scale) for volume in volumes]
    elif prescription_gy is None and (stated_gy := treatment.plan.prescription_gy):
        # A boost may state the prescription of the whole course, which it does not reach.
        maximum_gy = float(volumes[0].array.max())
        if stated_gy <= maximum_gy and fits_prescription(maximum_gy, stated_gy):
            prescription_gy, source = stated_gy, "the plan's"
    before, after = (
        as_dose(volume, reference, treatment, name=f"the {label} dose")
        for volume, label in zip(volumes, labels, strict=True)
    )
    checks = _validity(volumes[0], patient, region, calculation)
    checks += validity.sct_verdict_checks(synthetic.provenance, has_ct=ct is not None)
    return compare_doses(
        before,
        after,
        structures=contours,
        prescription_gy=prescription_gy,
        prescription_source=source,
        target=options.target,
        tolerances=options.limits,
        links=links,
        include=Volume(patient.tissue & patient.covered, patient.grid),
        tissue=patient.tissue,
        checks=checks,
        notes=[*reference.notes, *synthetic.notes, *treatment.notes, *patient.notes],
        build=partial(
            DoseCheck,
            labels=labels,
            calculation=calculation,
            scans=scans,
            provenance=synthetic.provenance,
            report=report,
        ),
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
) -> tuple[tuple[str, str], list[Scan], list[DensityImage]]:
    """Return the labels, the scans and the two images' matter, in the reference's frame."""
    curve, settings = options.curve, options.settings
    if ct is None:
        own = density_image(sct, curve, settings)
        return ("bulk density", "sCT"), [sct], [own.in_bulk(options.bulk), own]
    for scan in (ct, sct):
        require_frame(scan.grid.frame_uid, scan.name, links)
    grid = place_in_frame(sct.grid, ct.grid, names=(sct.name, ct.name), links=links)
    placed = replace(Scan.of(Volume(sct.volume.array, grid)), name=sct.name, identity=sct.identity)
    registered = links and sct.grid.frame_uid != ct.grid.frame_uid
    labels = ("planned", "today") if registered else ("CT", "sCT")
    planned = density_image(ct, curve, settings, contours.structures)
    return labels, [ct, placed], [planned, density_image(placed, curve, settings)]


def _target_mask(
    targets: Sequence[Structure], patient: DoseGridImages, links: FrameLinks | None
) -> Array:
    inside = reduce(np.logical_or, (rasterise(s, patient.grid, links=links).array for s in targets))
    if not (inside & patient.tissue).any():
        raise InputError(
            f"The target {targets[0].name} holds no voxel that is tissue in both images. Check "
            "that the structures and images belong together, or choose another with --target."
        )
    return inside


def _validity(
    dose: Volume, patient: DoseGridImages, target: Array | None, calculation: Calculation
) -> list[Check]:
    copied = ~patient.covered | patient.overridden
    return [
        validity.noise_check(calculation.noise),
        validity.copied_check(dose.array, tissue=patient.tissue, copied=copied, target=target),
        validity.gas_check(patient.gas, target),
    ]
