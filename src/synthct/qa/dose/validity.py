"""Checks on whether a recalculation could have shown a fault in a synthetic CT."""

from collections.abc import Iterable

import numpy as np

from synthct.core.errors import InputError
from synthct.core.provenance import Provenance
from synthct.core.scan import Identity, Scan
from synthct.core.verdict import Check
from synthct.core.volume import Array
from synthct.dosimetry.calculation import Noise

_IRRADIATED = 0.1  # Of the maximum dose.
_PERCENT_PER_MM = 0.4  # The attenuation of a 6 MV beam in water.
_MOST_COPIED = 0.1
_MOST_OF_TARGET = 0.05


def noise_check(noise: Noise) -> Check:
    """Say whether the run reached its target statistical uncertainty."""
    found = f"Noise is {noise.dose_percent:.2f}% on the dose"
    if noise.difference_percent is not None:
        found += f" and {noise.difference_percent:.2f}% on the difference"
    if noise.reached:
        return Check("noise", "pass", f"{found}.")
    return Check("noise", "review", f"{found}, more than was asked. Raise --max-histories.")


def sct_verdict_checks(provenance: Provenance | None, *, has_ct: bool) -> list[Check]:
    """Say whether the synthetic CT's own verdict allows a pass.

    Bulk densities are made from the synthetic CT, so they share its faults, such as missing bone.
    """
    name, verdict = "sCT's verdict", provenance.verdict if provenance else None
    if verdict == "fail":
        return [Check(name, "review", "The sCT failed its own checks.")]
    if has_ct:
        return []
    own = "has the verdict review" if verdict else "carries no verdict from synthct"
    if provenance and verdict == "pass":
        if provenance.version != "0.1.0":
            return [Check(name, "pass", "The sCT passed its own checks.")]
        own = "is from synthct 0.1.0, which passed untested models"
    message = (
        f"The sCT {own}, and bulk densities made from it cannot show that it is right. "
        "Look at the sCT, or compare it with the patient's CT."
    )
    return [Check(name, "review", message)]


def patient_checks(identities: Iterable[Identity | None]) -> list[Check]:
    """Ask for review if the inputs state different patient IDs."""
    ids = {own.patient_id.strip().casefold() for own in identities if own} - {""}
    message = "The images, the plan and the structures do not all state the same patient ID."
    return [Check("patient", "review", message)] if len(ids) > 1 else []


def reference_checks(ct: Scan, sct: Scan, *, are_synthetic: tuple[bool, bool]) -> list[Check]:
    """Ask for review if the reference is no evidence for the synthetic CT."""
    series = [scan.identity and scan.identity.series_uid for scan in (ct, sct)]
    is_one_input = ct.name == sct.name or (series[0] and series[0] == series[1])
    if (is_one_input or all(are_synthetic)) and np.array_equal(ct.volume.array, sct.volume.array):
        message = "The same image was given twice, so nothing is tested. Pass the CT, then the sCT."
    elif are_synthetic == (True, False):
        message = "The first image is a synthetic CT, and the second is not marked as one. "
        message += "Pass the CT first, then the sCT."
    elif are_synthetic[0] and ct.provenance and ct.provenance.verdict == "fail":
        message = "The reference is a synthetic CT that failed its own checks."
    else:
        return []
    return [Check("reference", "review", message)]


def surroundings_checks(thickness_mm: float, shown_by: str, *, most_percent: float) -> list[Check]:
    """State the effect of matter that only one image shows, and that both were given.

    Args:
        thickness_mm: Its water-equivalent thickness before the isocentre, averaged over the beams.
    """
    percent = _PERCENT_PER_MM * thickness_mm
    if percent < 0.05:
        return []
    message = (
        f"Only one image ({shown_by}) shows matter outside the body that the beams cross, such as "
        f"a couch or pad. It counts in both, and takes about {percent:.1f}% of the dose "
        f"({thickness_mm:.1f} mm of water)."
    )
    if percent <= most_percent:
        return [Check("outside the body", "pass", message)]
    remedy = "If it is there at treatment, planning needs a structure with its density."
    return [Check("outside the body", "review", f"{message} {remedy}")]


def require_covered(covered: Array, target: Array | None, *, name: str) -> None:
    """Refuse a synthetic CT that shows nothing of the target, or of the body if there is none."""
    if not (covered if target is None else covered[target]).any():
        raise InputError(
            f"{name} does not reach the target. Check that it belongs to this plan, and the "
            "registration."
        )


def copied_check(dose: Array, *, tissue: Array, copied: Array, target: Array | None) -> Check:
    """Say how much of the beams' path is the same in both images by construction.

    Args:
        copied: Where an image has no voxels, or an override hides them.
    """
    irradiated = tissue & (dose >= _IRRADIATED * dose[tissue].max())
    share = float(copied[irradiated].mean())
    of_target = 0.0 if target is None else float(copied[target].mean())
    return Check(
        "extent tested",
        "review" if share > _MOST_COPIED or of_target > _MOST_OF_TARGET else "pass",
        f"{share:.0%} of the irradiated tissue"
        + ("" if target is None else f" and {of_target:.0%} of the target")
        + " lies beyond one of the images or under a density override, and is not tested.",
    )


def gas_check(gas: Array, target: Array | None) -> Check:
    """Say how much of the target is gas in one image only, since no DVH will show that."""
    if target is None:
        return Check("gas in the target", "not checked", "There is no target.")
    share = float(np.mean(gas[0][target] != gas[1][target]))
    return Check(
        "gas in the target",
        "review" if share > _MOST_OF_TARGET else "pass",
        f"{share:.0%} of the target is gas in only one image; gas is left out of DVH and gamma.",
    )
