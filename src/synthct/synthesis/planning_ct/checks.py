"""Checks on the inputs of the planning-CT route."""

import numpy as np

from synthct.core.errors import InputError
from synthct.core.grid import Floats, transform_points
from synthct.core.provenance import REGISTERED
from synthct.core.scan import Identity, Scan
from synthct.core.structures import name_key
from synthct.core.verdict import Check, Status
from synthct.core.volume import Array, Volume
from synthct.imaging.body import combined, grey_scale
from synthct.imaging.ct_scale import require_hounsfield
from synthct.imaging.morphology import axial, erode
from synthct.imaging.registration import Registration
from synthct.imaging.smoothing import smooth
from synthct.synthesis.planning_ct.aligned import AlignedScans

_LARGEST_SET_UP_ERROR_MM = 10.0
_IMPOSSIBLE_SET_UP_ERROR_MM = 30.0
_DARKEST_FAT_HU, _MAX_SHADED_SHARE = -150.0, 0.1  # Real CTs have up to 0.04.
_WIDEST_SPREAD_RATIO = 1.15  # Simulated CBCTs have 1.35 to 2.4 times the spread of their CT.


def require_same_patient(scan: Scan, other: Identity | None, *, name: str) -> Check:
    """Refuse a planning CT or structure set whose header names someone else."""
    if scan.identity is None or other is None:
        return Check("patient", "not checked", "One of the scans does not name a patient.")
    for label, first, second in (
        ("patient ID", scan.identity.patient_id, other.patient_id),
        ("birth date", scan.identity.birth_date, other.birth_date),
    ):
        if first and second and first != second:
            raise InputError(
                f"{name} is of another patient: its {label} is '{second}', and that of "
                f"{scan.name} is '{first}'. Give this patient's own."
            )
    if scan.identity.patient_id and other.patient_id:
        return Check("patient", "pass", "The patient IDs agree.")
    names = [name_key(who.patient_name.replace("^", "")) for who in (scan.identity, other)]
    if all(names) and names[0] != names[1]:
        raise InputError(
            f"{name} is of another patient: it names '{other.patient_name}', and {scan.name} "
            f"names '{scan.identity.patient_name}'. Give this patient's own."
        )
    return Check("patient", "not checked", "One of the scans has no patient ID.")


def require_planning_ct(ct: Scan) -> None:
    """Refuse an image that cannot define the HU scale."""
    if (kind := ct.acquisition.modality) in ("MR", "CBCT"):
        raise InputError(f"{ct.name} is {kind}, not a planning CT. Were the two inputs swapped?")
    if ct.provenance and ct.provenance.verdict == "fail":
        raise InputError(
            f"{ct.name} is a synthetic CT that failed its checks. Give the real planning CT."
        )
    require_hounsfield(ct)


def require_overlap(registration: Registration, scan: Scan, ct: Scan, *, stored: bool) -> None:
    """Refuse scans that have too little in common after alignment."""
    overlap = registration.checks[0]
    if overlap.status == "fail":
        raise InputError(
            f"{scan.name} and {ct.name} do not overlap. {overlap.message} Check that they show the "
            f"same part of the same patient{', and check the registration' if stored else ''}."
        )


def require_mr(scans: AlignedScans, *, name: str) -> None:
    """Refuse a scan whose fat is darker than muscle and whose bone is brighter, as in no MR."""
    levels = []
    for low, high in ((-150, -50), (10, 90), (500, 3000)):
        tissue = scans.body & scans.measured & (scans.prior > low) & (scans.prior < high)
        if np.count_nonzero(tissue) < 20:
            return
        levels.append(np.median(scans.today[tissue]))
    if levels[0] < levels[1] < levels[2]:
        raise InputError(
            f"{name} was taken for an MR but looks like a CBCT. Give --modality CBCT; or, if it is "
            "an MR, check that the planning CT is this patient's."
        )


def set_up_check(stated: Floats, found: Floats, body: Volume, *, stored: bool) -> Check:
    """Compare a REG, or else the coordinates, with the images' best match all over today's body."""
    points_mm = body.grid.points_mm(np.argwhere(body.array[:, ::3, ::3]) * (1, 3, 3))
    apart = transform_points(stated, points_mm) - transform_points(found, points_mm)
    apart_mm = float(np.sqrt(np.mean(np.sum(apart**2, axis=1))))
    if stored:
        name, remedy = "stored registration", "Check that it is this scan's, and not inverted."
        message = f"The stored registration is {apart_mm:.1f} mm from the images' best rigid match."
    else:
        name, remedy = "set-up", "Check that this is how the patient lay for treatment."
        message = f"By their coordinates, the scans lie {apart_mm:.1f} mm from their best match."
    if apart_mm <= _LARGEST_SET_UP_ERROR_MM:
        return Check(name, "pass", message)
    status: Status = "review" if apart_mm <= _IMPOSSIBLE_SET_UP_ERROR_MM else "fail"
    return Check(name, status, f"{message} {remedy}")


def real_ct_check(ct: Scan, scan: Scan, body: Volume, *, beside: AlignedScans | None) -> Check:
    """Detect an sCT or a CBCT given as the planning CT. `beside` holds a CBCT to compare with."""
    made = ct.provenance and ct.provenance.method != REGISTERED
    if made or (ct.acquisition.is_synthetic and not ct.provenance):
        return _not_real("is itself a synthetic CT")
    if _same_voxels(ct.volume, combined(scan)):
        return _not_real("has the very voxels of today's scan")
    if (share := _shaded_share(ct.volume, body)) > _MAX_SHADED_SHARE:
        return _not_real(f"has {share:.0%} of its soft tissue darker than fat, as a CBCT may")
    if beside and (ratio := _spread_ratio(beside)) > _WIDEST_SPREAD_RATIO:
        return _not_real(f"has {ratio:.2f} times today's spread in soft tissue, as if swapped")
    return Check("planning CT", "pass", "The planning CT's soft tissue has a real CT's numbers.")


def _not_real(finding: str) -> Check:
    message = f"The planning CT {finding}. All CT numbers come from it, so give the real CT."
    return Check("planning CT", "review", message)


def _same_voxels(first: Volume, second: Volume) -> bool:
    """Return whether two images are equal, apart from axis order, an offset and rounding."""
    one, other = axial(first).array, axial(second).array
    every = np.s_[::2, ::3, ::3]
    if one.shape != other.shape:
        return False
    difference = one[every].astype(np.float32) - other[every]
    return bool(np.ptp(np.percentile(difference, [1, 99])) <= 1)


def _shaded_share(ct: Volume, body: Volume) -> float:
    hu = axial(ct).crop(np.s_[::2, ::2, ::2])
    soft = axial(body).array[::2, ::2, ::2] & (hu.array > -400) & (hu.array < 300)
    values = smooth(hu, 2.0, weight=soft).array[erode(soft, 2)]
    return float(np.mean(values < _DARKEST_FAT_HU)) if len(values) else 0.0


def _spread_ratio(scans: AlignedScans) -> float:
    """Return the planning CT's spread of soft-tissue values divided by that of the CBCT.

    Shading widens the peaks of fat and muscle. The result is 0 if too little tissue is shared.
    """
    every = np.s_[:, ::2, ::2]
    compared = (scans.body & scans.reliable & ~scans.hidden & scans.prior_body)[every]
    compared &= scans.blur(scans.prior_known, 2.0)[every] > 0.99  # Air is blurred in at its ends.
    densities = []
    for image in (scans.prior, scans.today):
        air, water = grey_scale(image)
        blurred = smooth(Volume(image, scans.grid).crop(every), 2.0).array
        densities.append((blurred - air) / (water - air))
        compared &= np.abs(densities[-1] - 1) < 0.4
    compared = erode(compared)
    if np.count_nonzero(compared) < 1000:
        return 0.0
    return _spread(densities[0][compared]) / _spread(densities[1][compared])


def _spread(densities: Array) -> float:
    """Return the effective number of 10 HU histogram bins that the values fill (perplexity)."""
    shares = np.histogram(densities, 80, (0.6, 1.4))[0] / len(densities)
    return float(1 / np.prod(shares**shares))
