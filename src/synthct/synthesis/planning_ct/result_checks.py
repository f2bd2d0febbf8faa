"""Checks on the result of the planning-CT route."""

from dataclasses import replace

import numpy as np

from synthct.core.grid import Grid
from synthct.core.verdict import Check
from synthct.core.volume import Array, Volume
from synthct.imaging.metal import find_metal
from synthct.imaging.morphology import dilate
from synthct.synthesis.planning_ct.aligned import AlignedScans
from synthct.synthesis.planning_ct.merging import Merged, Origin

_LARGEST_OVERRIDDEN_SHARE = 0.08
_MAX_UNSUPPORTED_CM3 = 1.0
_MAX_UNCONFIRMED_CM3 = 5.0
_REACH_SIGMA_MM, _REACH_SHARE = 4.0, 0.07  # Together, 6 mm from a flat surface.
_SHORTEST_CUT_MM, _LONGEST_MISSING_MM = 40.0, 10.0
_WHY_UNCONFIRMED = {
    "CBCT": "It lies at the edge of the field, or the patient moved.",
    "MR": "Tissue beside a lung has become dark, and was made lung, but may be flowing blood.",
}
_IMPLANT_REMEDY = (
    "Today's scan cannot be read near it, so the planning CT is kept there, with any artefacts of "
    "its own. Check that region and the implant's density, and keep beams out of it."
)


def coverage_check(merged: Merged, *, by_model: bool) -> Check:
    """Find body whose density the planning CT does not give, and body that neither scan shows."""
    scans, origins = merged.scans, merged.origins[merged.box]
    body, guessed = merged.body[merged.box], origins == Origin.GUESS
    alone = body & ~scans.prior_known & (origins == Origin.TODAY) & (not by_model)
    # The scans never end in just the same place, nor do their skins match exactly.
    far = scans.blur(scans.prior_body, _REACH_SIGMA_MM) < _REACH_SHARE
    findings = [
        (guessed, "only the MR shows {} cm3 of the body, which is filled with water"),
        (alone, "only the CBCT shows {} cm3 of the body, with no CT to correct its CT numbers"),
    ]
    for region, words in findings:
        if _cm3(region & far, scans) > _MAX_UNSUPPORTED_CM3:
            message = (
                f"The planning CT falls short: {words.format(f'{_cm3(region, scans):.0f}')}. What "
                "neither scan shows is air. Do not calculate dose through that region."
            )
            return Check("coverage", "review", message, _middle_mm(region & far, scans))

    unseen = ~scans.measured & ~scans.prior_known
    cut = body & dilate(np.pad(unseen, [(0,), (1,), (1,)], constant_values=True))[:, 1:-1, 1:-1]
    return _cut_check(scans, cut, unsupported_cm3=_cm3(guessed | alone, scans))


def _cut_check(scans: AlignedScans, cut: Array, *, unsupported_cm3: float) -> Check:
    is_cut = cut.sum(axis=(1, 2)) * scans.grid.spacing_mm[1] >= _SHORTEST_CUT_MM
    shown = scans.body & scans.measured
    beyond_ct = (shown & scans.prior_known).sum(axis=(1, 2)) < shown.sum(axis=(1, 2)) / 2
    missing = is_cut & beyond_ct
    if missing.sum() * scans.grid.spacing_mm[0] > _LONGEST_MISSING_MM:
        message = (
            f"On {missing.sum()} slices neither scan shows the whole body, and the rest of it is "
            "air. Do not calculate dose through that region."
        )
        return Check("coverage", "review", message, _middle_mm(cut & missing[:, None, None], scans))
    message = "The planning CT covers today's body"
    if unsupported_cm3 >= 0.5:
        message += f", but for {unsupported_cm3:.0f} cm3 within 6 mm of the CT's outline"
    if (is_cut & ~beyond_ct).any():
        message += ". Its field of view cuts the body, and the sCT ends there too"
    return Check("coverage", "pass", f"{message}.")


def change_check(merged: Merged) -> Check:
    """Report how much gas and outline have changed; a great deal suggests a fault."""
    scans = merged.scans
    compared = scans.measured & scans.prior_known
    before = scans.prior_body & (scans.prior > -400) & compared
    after = merged.body[merged.box] & (merged.hu[merged.box] > -400) & compared
    lost, gained = _cm3(before & ~after, scans), _cm3(after & ~before, scans)
    share = (lost + gained) / max(_cm3(before, scans), 1e-9)
    return Check(
        "changed anatomy",
        "pass" if share <= _LARGEST_OVERRIDDEN_SHARE else "review",
        f"Beyond the deformation, {lost:.0f} cm3 of tissue became air, gas or lung, and "
        f"{gained:.0f} cm3 the reverse: {share:.1%} of the body in view.",
    )


def unconfirmed_check(merged: Merged, modality: str) -> list[Check]:
    """Report changes that today's scan shows too poorly to confirm."""
    if merged.update.unconfirmed is None:
        return []
    name, volume_cm3 = "unconfirmed change", _cm3(merged.update.unconfirmed, merged.scans)
    message = f"In {volume_cm3:.0f} cm3, the {modality} shows a change too poorly to be sure of it"
    if volume_cm3 <= _MAX_UNCONFIRMED_CM3:
        return [Check(name, "pass", f"{message} (allowed: {_MAX_UNCONFIRMED_CM3:.0f} cm3).")]
    message += f". {_WHY_UNCONFIRMED[modality]} Compare the sCT with the {modality} there."
    return [Check(name, "review", message, _middle_mm(merged.update.unconfirmed, merged.scans))]


def metal_check(merged: Merged, grid: Grid) -> Check:
    """Report the sCT's metal. An implant needs review if it lies in today's slices."""
    scans, voids = merged.scans, merged.update.voids
    if voids is not None and voids.any():
        message = (
            f"The MR has no signal in {_cm3(voids, scans):.0f} cm3 of bone and the tissue beside "
            "it. That may be a metal implant, which the planning CT and so the sCT lack."
        )
        return Check("metal", "review", message, _middle_mm(voids, scans))
    metal = find_metal(Volume(merged.hu, grid), body=Volume(merged.body, grid))
    if metal.implants:
        scanned = np.zeros(grid.shape[0], bool)
        scanned[merged.box[0]] = (scans.measured & scans.body).any(axis=(1, 2))
        near = Volume(merged.body & scanned[:, None, None], grid)
        if not find_metal(Volume(merged.hu, grid), body=near).implants:
            remark = "It lies beyond today's slices, and is as in the planning CT."
            return replace(metal.check(image="The sCT", remedy=remark), status="pass")
    return metal.check(image="The sCT", remedy=_IMPLANT_REMEDY)


def _cm3(region: Array, scans: AlignedScans) -> float:
    return int(np.count_nonzero(region)) * scans.grid.voxel_volume_mm3 / 1000


def _middle_mm(region: Array, scans: AlignedScans) -> tuple[float, float, float]:
    """Return the voxel of a region that is nearest its centre."""
    points = scans.grid.points_mm(np.argwhere(region))
    x, y, z = points[np.linalg.norm(points - points.mean(axis=0), axis=1).argmin()].tolist()
    return x, y, z
