"""What the planning-CT route refuses, and what it asks to have looked at."""

import numpy as np

from synthct.core.errors import InputError
from synthct.core.grid import Floats, transform_points
from synthct.core.scan import Identity, Scan
from synthct.core.structures import name_key
from synthct.core.verdict import Check
from synthct.core.volume import Array, Volume
from synthct.imaging.body import grey_scale
from synthct.imaging.ct_scale import require_hounsfield
from synthct.imaging.morphology import erode
from synthct.imaging.registration import Registration
from synthct.imaging.smoothing import smooth
from synthct.synthesis.planning_ct.views import Views

_LARGEST_SET_UP_ERROR_MM = 10.0
_IMPOSSIBLE_SET_UP_ERROR_MM = 30.0
_LARGEST_OVERRIDDEN_SHARE = 0.08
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
    names = [
        name_key(identity.patient_name.replace("^", "")) for identity in (scan.identity, other)
    ]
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
    require_hounsfield(ct)


def require_overlap(registration: Registration, scan: Scan, ct: Scan, *, stored: bool) -> None:
    """Refuse scans that have too little in common after alignment."""
    overlap = registration.checks[0]
    if overlap.status == "fail":
        raise InputError(
            f"{scan.name} and {ct.name} do not overlap. {overlap.message} Check that they show the "
            f"same part of the same patient{', and check the registration' if stored else ''}."
        )


def set_up_check(stored: Floats, found: Floats, body: Volume) -> Check:
    """Compare a stored registration with the images' own best match, all over today's body."""
    points_mm = body.grid.points_mm(np.argwhere(body.array[:, ::3, ::3]) * (1, 3, 3))
    apart = transform_points(stored, points_mm) - transform_points(found, points_mm)
    apart_mm = float(np.sqrt(np.mean(np.sum(apart**2, axis=1))))
    message = f"The stored registration is {apart_mm:.1f} mm from the images' best rigid match."
    if apart_mm <= _LARGEST_SET_UP_ERROR_MM:
        return Check("stored registration", "pass", message)
    return Check(
        "stored registration",
        "review" if apart_mm <= _IMPOSSIBLE_SET_UP_ERROR_MM else "fail",
        f"{message} Check that it is this scan's, and not inverted.",
    )


def ct_quality_check(views: Views) -> Check:
    """Notice a CBCT given as the planning CT: its shading smears the peaks of fat and muscle."""
    every = np.s_[:, ::2, ::2]
    compared = (views.body & views.sound & views.prior_body & views.prior_known)[every]
    densities = []
    for image in (views.prior, views.today):
        air, water = grey_scale(image)
        blurred = smooth(Volume(image, views.grid).crop(every), 2.0).array
        densities.append((blurred - air) / (water - air))
        compared &= np.abs(densities[-1] - 1) < 0.4
    compared = erode(compared)
    if np.count_nonzero(compared) < 1000:
        return Check("planning CT", "not checked", "The scans share too little soft tissue.")
    ratio = _spread(densities[0][compared]) / _spread(densities[1][compared])
    message = f"The planning CT's soft tissue has {ratio:.2f} times the spread of today's."
    if ratio <= _WIDEST_SPREAD_RATIO:
        return Check("planning CT", "pass", message)
    return Check("planning CT", "review", f"{message} Check that the two were not swapped.")


def _spread(densities: Array) -> float:
    """Return how many bins of about 10 HU the values fill in effect, from their entropy."""
    shares = np.histogram(densities, 80, (0.6, 1.4))[0] / len(densities)
    return float(1 / np.prod(shares**shares))


def coverage_check(views: Views) -> Check:
    """Find slices whose body is cut off and for which the planning CT has nothing either."""
    beyond = views.prior_body & ~views.prior_known & ~views.measured
    share = beyond.sum(axis=(1, 2)) / np.maximum(views.prior_body.sum(axis=(1, 2)), 1)
    slices = np.count_nonzero((share > 0.05) & (views.body & views.measured).any(axis=(1, 2)))
    if slices * views.grid.spacing_mm[0] <= 10:
        return Check("coverage", "pass", "The planning CT covers what today's scan does not.")
    x, y, z = map(float, views.grid.points_mm(np.argwhere(beyond).mean(axis=0)))
    message = (
        f"On {slices} slices neither scan shows the whole body; there the planning CT's edge is "
        "repeated. Do not calculate dose through that region."
    )
    return Check("coverage", "review", message, (x, y, z))


def change_check(views: Views, hu: Array, body: Array) -> Check:
    """Report how much gas and outline have changed; a great deal suggests a fault."""
    compared = views.measured & views.prior_known
    before, after = views.prior_body & (views.prior > -400), body & (hu > -400)
    lost, gained = (
        np.count_nonzero(part & compared) for part in (before & ~after, after & ~before)
    )
    share = (lost + gained) / max(int(np.count_nonzero(before & compared)), 1)
    to_cm3 = views.grid.voxel_volume_mm3 / 1000
    return Check(
        "changed anatomy",
        "pass" if share <= _LARGEST_OVERRIDDEN_SHARE else "review",
        f"Beyond the deformation, {lost * to_cm3:.0f} cm3 of tissue became gas or air, and "
        f"{gained * to_cm3:.0f} cm3 the reverse: {share:.1%} of the body in view.",
    )
