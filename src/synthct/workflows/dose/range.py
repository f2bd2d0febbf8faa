"""`synthct dose range`: what a synthetic CT does to the range of protons, or to depth."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from synthct.core.arguments import checked_arguments
from synthct.core.errors import InputError
from synthct.core.progress import Progress, silent
from synthct.core.results import to_json
from synthct.core.volume import Volume
from synthct.dosimetry.calculation import DoseSettings
from synthct.dosimetry.delivery import COUCH_TO_PATIENT
from synthct.dosimetry.density import StoppingCurve, load_stopping_curve
from synthct.io.images import ImageSource
from synthct.io.rt.plan import PlanSource, read_plan
from synthct.io.rt.registration import RegistrationSource
from synthct.io.rt.structures import StructureSource
from synthct.metrics.depth import sample_points
from synthct.qa.dose import validity
from synthct.qa.dose.checks import left_out_checks
from synthct.qa.dose.ranges import beam_range, range_checks
from synthct.qa.dose.structure_names import find_targets
from synthct.qa.dose.tolerances import DoseTolerances, dose_tolerances
from synthct.recalculation.densities import DoseGridImages, on_dose_grid
from synthct.recalculation.overrides import bolus_structures
from synthct.recalculation.placement import PlacedPlan, place_plan, with_frame_of
from synthct.recalculation.ranges import Rays, Tracer
from synthct.report.files import REPORT_NAME
from synthct.storage.paths import PathLike
from synthct.workflows.dose.pair import Pair, read_contours, read_pair
from synthct.workflows.dose.range_report import range_page
from synthct.workflows.dose.results import RangeCheck
from synthct.workflows.outputs import Outputs, Place, ReportChoice

_PROTONS = "This is a range check along straight rays, not a proton dose."
_DEPTH = "This compares water-equivalent depth along straight rays. It is not a dose."
_MOST_POINTS = 2000
_BALL_MM = 25.0
_FINEST_MM = 1.0


@checked_arguments
def range(
    ct: ImageSource,
    sct: ImageSource,
    plan: PlanSource | None = None,
    *,
    structures: StructureSource | None = None,
    target: str | None = None,
    stopping_curve: PathLike | StoppingCurve | None = None,
    registration: RegistrationSource | None = None,
    isocentre_mm: Sequence[float] | None = None,
    aliases: Mapping[str, Sequence[str]] | None = None,
    tolerances: PathLike | DoseTolerances | None = None,
    whole_image: bool = False,
    ignore_overrides: bool = False,
    output: PathLike | None = None,
    report: ReportChoice = True,
    anonymous: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> RangeCheck:
    """Trace rays through a CT and a synthetic CT. This is a range check, not a proton dose.

    See `check` for the arguments that it shares with this.

    Args:
        plan: With an RT Ion Plan, every spot is traced. With a photon plan or none, the
            water-equivalent depth of the target is compared from all round.
        target: For depth. By default every PTV; without one, the tissue round a photon plan's
            isocentre, or else the whole body.
        stopping_curve: A TOML file of HU against stopping power; by default a generic one.
        whole_image: Treat the whole image as the body, as for a slab phantom.
        ignore_overrides: Report the structure set's density overrides without applying them.
        output: A folder for the result and a table of all rays.

    Example:
        >>> len(synthct.dose.range("CT", "sct", structures="RS.dcm").beams)
        24
    """
    inputs = (ct, sct, plan, structures, registration, stopping_curve, tolerances)
    outputs, folder = Outputs(overwrite=overwrite, inputs=inputs), Path(output) if output else None
    if folder:
        outputs.claim(Place(folder, ["result.json", "rays.csv", REPORT_NAME]))
    outputs.claim_report(report, output, inside=True, anonymous=anonymous)
    if plan is None and isocentre_mm is not None:
        raise InputError("--isocentre moves a plan. Pass one, or choose a --target.")
    curve, limits = (
        load_stopping_curve(stopping_curve),
        dose_tolerances(tolerances, aliases=aliases),
    )
    settings = DoseSettings(whole_image=whole_image, ignore_overrides=ignore_overrides)
    contours = read_contours(structures, limits, target=target)
    read = None if plan is None else with_frame_of(read_plan(plan, protons=True), contours)
    protons = read if read and read.proton_beams else None
    bolus_structures(contours, protons)

    progress("Range", 0.0, "")
    own_plan = read if isocentre_mm is None else None
    pair = read_pair(ct, sct, contours, registration, plan=own_plan, target=target)
    placed = None
    if read:
        placed = place_plan(read, pair.reference, links=pair.links, isocentre_mm=isocentre_mm)
    voxel_mm = np.maximum(pair.reference.grid.reordered().spacing_mm, _FINEST_MM).tolist()
    images = pair.converted(curve, settings)
    patient = on_dose_grid(images, pair.contours, curve, settings, plan=protons, voxel_mm=voxel_mm)
    progress("Range", 0.7, "")
    if placed and protons:
        rays, measure = _spots(placed, patient), "the range of each spot"
    else:
        rays, measure = _depths(pair, placed, patient, target)
    beams = [beam_range(own, limits.range) for own in rays]
    progress("Range", 1.0, "")

    notes = [*pair.notes, *pair.contours.notes, *(placed.notes if placed else ()), *patient.notes]
    if stopping_curve is None:
        notes.append("The stopping-power curve is generic. Pass your own as --stopping-curve.")
    notes += [
        f"{beam.leaves_body_percent:.0f}% of {beam.name} goes right through the patient, and is "
        "followed on as if in water."
        for beam in beams
        if beam.leaves_body_percent >= 1
    ]
    # A CT's couch is in some rays from all round, whether or not a beam will cross it.
    matters = bool(protons or (patient.shared and patient.shared.shown_by))
    result = RangeCheck(
        checks=[
            *range_checks(beams, limits.range, judge_surroundings=matters),
            *pair.checks,
            *left_out_checks(pair.contours),
        ],
        method=_PROTONS if protons else _DEPTH,
        measure=measure,
        labels=pair.labels,
        plan=read.name if read else None,
        beams=beams,
        tolerances=limits.range,
        stopping_curve=curve,
        notes=list(dict.fromkeys(notes)),
        scans=pair.scans,
        provenance=pair.synthetic.provenance,
        report=outputs.report,
    )
    with outputs:
        if folder:
            outputs.write_text(folder / "result.json", to_json(result))
            outputs.write_csv(folder / "rays.csv", _rows(rays))
        outputs.write_report(partial(range_page, result))
    return result


def _spots(placed: PlacedPlan, patient: DoseGridImages) -> list[Rays]:
    tracer = Tracer(patient)
    rays = [tracer.spots(beam, placed.placement) for beam in placed.plan.proton_beams]
    if missed := [own.name for own in rays if not len(own.weights)]:
        raise InputError(
            f"No spot of beam '{missed[0]}' of {placed.plan.name} reaches the patient. Check that "
            "the plan belongs to these images, and its isocentre."
        )
    return rays


def _depths(
    pair: Pair, placed: PlacedPlan | None, patient: DoseGridImages, target: str | None
) -> tuple[list[Rays], str]:
    """Return the rays from all round, and words for what they end in."""
    inside, where = patient.tissue, "the whole body"
    if targets := find_targets(pair.contours, target):
        inside, where = inside & patient.target_mask(targets), ", ".join(s.name for s in targets)
    elif placed:
        at = patient.grid.indices(placed.isocentre_mm)
        steps = np.ogrid[tuple(map(slice, patient.grid.shape))]
        offsets = ((own - at[n]) * patient.grid.spacing_mm[n] for n, own in enumerate(steps))
        inside = inside & (sum(np.float32(own) ** 2 for own in offsets) <= _BALL_MM**2)
        where = f"the tissue within {_BALL_MM:g} mm of the isocentre"
    else:
        inside = inside & patient.covered
    validity.require_covered(patient.covered, inside, name=pair.synthetic.name)
    position = placed.plan.beams[0].patient_position if placed else None
    position = position or pair.reference.acquisition.patient_position
    points_mm = sample_points(Volume(inside, patient.grid), _MOST_POINTS)
    position = position if position in COUCH_TO_PATIENT else "HFS"
    rays = list(Tracer(patient).all_round(points_mm, patient_position=position))
    return rays, f"the water-equivalent depth of {where}, with the patient {position}"


def _rows(beams: Sequence[Rays]) -> Iterator[dict[str, object]]:
    names = ("view_x_mm", "view_y_mm", "x_mm", "y_mm", "z_mm", "depth_mm", "shift_mm", "weight")
    for rays in beams:
        table = np.column_stack([rays.view_mm, rays.end_mm, rays.depth_mm, rays.shift_mm]).round(2)
        for row, weight in zip(table.tolist(), rays.weights.tolist(), strict=True):
            yield {"beam": rays.name, **dict(zip(names, [*row, weight], strict=True))}
