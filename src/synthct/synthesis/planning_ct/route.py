"""Register the planning CT, let today's scan speak inside its field of view, and join the two."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from synthct.core.errors import InputError
from synthct.core.frames import FrameLinks, frame_change
from synthct.core.grid import Floats, Grid, bounding_box, transform_points
from synthct.core.hounsfield import AIR_HU, MAX_HU, MIN_HU
from synthct.core.progress import Progress, silent
from synthct.core.scan import Scan
from synthct.core.structures import StructureSet
from synthct.core.verdict import Check
from synthct.core.volume import Array, Volume
from synthct.imaging.body import body_mask
from synthct.imaging.morphology import dilate, on_axes_of
from synthct.imaging.registration import Registration, register
from synthct.imaging.registration.checks import deformation_checks
from synthct.rasterise import in_frame
from synthct.resample import Warp, resample
from synthct.synthesis.planning_ct import checks
from synthct.synthesis.planning_ct.contours import carry_structures
from synthct.synthesis.planning_ct.from_cbct import correct_cbct
from synthct.synthesis.planning_ct.from_mr import looks_like_density, override_densities
from synthct.synthesis.planning_ct.layout import fading, spanning, suitable_lattice
from synthct.synthesis.planning_ct.scans import Outlined, outlined_plan, outlined_today
from synthct.synthesis.planning_ct.views import Views

Frame: TypeAlias = Literal["source", "planning"]

_STAGE = "Planning CT"
_SEAM_SIGMA_MM = 2.0
_MR_STIFFNESS = 3.0  # Across contrasts, tissue without features would slide.


@dataclass(frozen=True, eq=False)
class Planning:
    """A patient's planning CT, and how to use it.

    Attributes:
        links: The treatment's registration. It starts the alignment and places the targets.
        frame: `planning` puts the patient where `links` says they lay, on the planning CT's voxels.
        couch: Keep all that the planning CT shows outside the body, moved rigidly.
        structures: Drawn on the planning CT, to be carried over.
    """

    ct: Scan
    links: FrameLinks | None = None
    frame: Frame = "source"
    couch: bool = False
    structures: StructureSet | None = None


@dataclass(frozen=True, eq=False)
class Adaptation:
    """The planning CT, brought up to date.

    Attributes:
        sct: HU over the whole body, in the frame that was asked for.
        registration: From points of today's scan to points of the planning CT.
        checks: If one fails, `sct` must not be used.
        structures: The planning structures as masks on the voxels of `sct`, if any were given.
    """

    sct: Volume
    registration: Registration
    checks: tuple[Check, ...]
    structures: StructureSet | None


def adapt_planning_ct(
    scan: Scan,
    planning: Planning,
    *,
    modality: Literal["MR", "CBCT"],
    model_sct: Volume | None = None,
    progress: Progress = silent,
) -> Adaptation:
    """Return a synthetic CT of the whole body that has today's anatomy wherever `scan` shows it.

    Args:
        scan: Today's CBCT or MR.
        planning: The same patient's CT.
        modality: That of `scan`.
        model_sct: A model's HU on the grid of `scan`, to use within the field of view.
        progress: Told of each stage.

    Raises:
        InputError: If the CT is another patient's, or the scans do not overlap after alignment.
    """
    checks.require_planning_ct(planning.ct)
    patient = checks.require_same_patient(scan, planning.ct.identity, name=planning.ct.name)
    structures = _structures_in_frame(planning)
    stored = _stored_alignment(scan, planning)
    treated = stored if planning.links or planning.frame == "planning" else None

    progress(_STAGE, 0.0, "registering")
    today, plan = outlined_today(scan, modality, model_sct), outlined_plan(planning.ct)
    registration = _register(today, plan, modality == "CBCT" or model_sct is not None, treated)
    checks.require_overlap(registration, scan, planning.ct, stored=treated is not None)
    found = [patient, *registration.checks]
    if treated is not None:
        found.append(checks.set_up_check(treated, registration.rigid, today.body))

    progress(_STAGE, 0.5, "correcting")
    to_output = stored if planning.frame == "planning" else None
    grid = _output_grid(today, plan, registration.rigid, to_output, couch=planning.couch)
    hu = resample(plan.values, grid, fill=None, warp=registration.warp).array
    box = bounding_box(resample(today.measured, grid, fill=False).array, margin=(4, 12, 12))
    views = _views(today, plan, registration.warp, grid.crop(box), hu[box].copy())
    if modality == "CBCT" and not model_sct:
        found.append(checks.ct_quality_check(views))
    inner = views.today if model_sct else _without_model(views, modality, scan.name)
    hu[box] += views.depth(views.measured, _SEAM_SIGMA_MM) * (inner - views.prior)
    body = body_mask(Scan.of(Volume(hu, grid)), modality="CT")
    found += [checks.coverage_check(views), checks.change_check(views, hu[box], body.array[box])]
    found += [c for c in deformation_checks(registration.warp, body)[:1] if c.status == "fail"]
    hu[~dilate(body.array, 1)] = AIR_HU
    if planning.couch:
        _add_couch(Volume(hu, grid), body.array, plan, registration.rigid)
    np.clip(hu, MIN_HU, MAX_HU, out=hu)

    if structures is not None:
        progress(_STAGE, 0.9, "carrying structures")
        rigid = registration.rigid if treated is None else treated
        structures = carry_structures(structures, body=body, warp=registration.warp, rigid=rigid)
    progress(_STAGE, 1.0, "")
    result = Adaptation(Volume(hu, grid), registration, tuple(found), structures)
    if to_output is None:
        return _placed(result, np.eye(4), like=scan.grid)
    return _placed(result, to_output, like=planning.ct.grid)


def _structures_in_frame(planning: Planning) -> StructureSet | None:
    given, ct = planning.structures, planning.ct
    if given is None:
        return None
    checks.require_same_patient(ct, given.identity, name=given.name)
    placed = [in_frame(structure, ct.grid.frame_uid) for structure in given.structures]
    return replace(given, structures=tuple(placed))


def _stored_alignment(scan: Scan, planning: Planning) -> Floats | None:
    """Return the matrix from today's points to the plan's, if the headers or a REG give one."""
    uids, names = (scan.grid.frame_uid, planning.ct.grid.frame_uid), (scan.name, planning.ct.name)
    if planning.links and not all(uids):
        raise InputError(
            f"A registration links frames of reference, which {' or '.join(names)} does not have. "
            "Give both as DICOM, or leave the registration out."
        )
    if planning.links or (uids[0] and uids[0] == uids[1]):
        return frame_change(*uids, names=names, links=planning.links)
    if planning.frame == "planning":
        raise InputError(
            f"Only the treatment's registration says where the patient of {scan.name} lay relative "
            "to the plan. Give its REG file as --registration, or keep the scan's own frame."
        )
    return None


def _register(
    today: Outlined, plan: Outlined, same_contrast: bool, initial: Floats | None
) -> Registration:
    registration = register(
        today.values,
        plan.values,
        fixed_mask=today.body,
        moving_mask=plan.body,
        fixed_field_of_view=today.sound,
        moving_field_of_view=None if plan.measured.array.all() else plan.measured,
        same_contrast=same_contrast,
        initial=initial,
        stiffness=1.0 if same_contrast else _MR_STIFFNESS,
    )
    fitted = today.body.with_array(today.body.array & today.measured.array)
    return replace(registration, warp=fading(registration.warp, fitted))


def _output_grid(
    today: Outlined, plan: Outlined, rigid: Floats, to_output: Floats | None, *, couch: bool
) -> Grid:
    """Return a grid in today's frame that holds all of today's scan and the planning CT's body."""
    source, planning = today.values.grid, plan.values.grid
    if to_output is None:
        lattice = suitable_lattice(source, planning)
    else:
        lattice = planning.reordered().moved(np.linalg.inv(to_output), frame_uid=source.frame_uid)
    from_plan = transform_points(np.linalg.inv(rigid), plan.extent_mm(whole=couch))
    return spanning(lattice, np.concatenate([today.extent_mm(whole=True), from_plan]))


def _views(today: Outlined, plan: Outlined, warp: Warp, grid: Grid, prior: Array) -> Views:
    return Views(
        grid,
        today=resample(today.values, grid, fill=None, average=True).array,
        body=resample(today.body, grid, fill=False).array,
        measured=resample(today.measured, grid, fill=False).array,
        sound=resample(today.sound, grid, fill=False).array,
        prior=prior,
        prior_body=resample(plan.body, grid, fill=None, warp=warp).array,
        prior_known=resample(
            plan.measured, grid, fill=False, interpolation="nearest", warp=warp
        ).array,
    )


def _without_model(views: Views, modality: str, name: str) -> Array:
    if modality == "CBCT":
        return correct_cbct(views)
    if looks_like_density(views):
        raise InputError(
            f"{name} was taken for an MR but looks like a CBCT. Give --modality CBCT; or, if it is "
            "an MR, check that the planning CT is this patient's."
        )
    return override_densities(views)


def _add_couch(sct: Volume, body: Array, plan: Outlined, rigid: Floats) -> None:
    """Add, in place, what the planning CT shows outside its body. A couch does not bend."""
    outside = np.where(dilate(plan.body.array, 1), np.float32(AIR_HU), plan.values.array)
    moved = resample(plan.values.with_array(outside), sct.grid, fill=None, warp=Warp(rigid))
    np.maximum(sct.array, moved.array, out=sct.array, where=~body)


def _placed(result: Adaptation, matrix: Floats, *, like: Grid) -> Adaptation:
    """Move the result into the frame of `like`, and give it that grid's axis order."""

    def placed(volume: Volume) -> Volume:
        moved = Volume(volume.array, volume.grid.moved(matrix, frame_uid=like.frame_uid))
        return on_axes_of(moved, moved.grid.reordered(like.directions))

    structures = result.structures
    if structures is not None:
        moved = [
            replace(structure, region=placed(structure.region))
            for structure in structures.structures
            if isinstance(structure.region, Volume)
        ]
        structures = replace(structures, structures=tuple(moved))
    return replace(result, sct=placed(result.sct), structures=structures)
