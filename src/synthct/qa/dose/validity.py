"""Checks on whether a recalculation could have shown a fault in a synthetic CT."""

import numpy as np

from synthct.core.errors import InputError
from synthct.core.provenance import Provenance
from synthct.core.verdict import Check
from synthct.core.volume import Array
from synthct.dosimetry.calculation import Noise

_IRRADIATED = 0.1  # Of the maximum dose.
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
        copied: Where the synthetic CT has no voxels, or an override hides them.
    """
    irradiated = tissue & (dose >= _IRRADIATED * dose[tissue].max())
    share = float(copied[irradiated].mean())
    of_target = 0.0 if target is None else float(copied[target].mean())
    return Check(
        "extent tested",
        "review" if share > _MOST_COPIED or of_target > _MOST_OF_TARGET else "pass",
        f"{share:.0%} of the irradiated tissue"
        + ("" if target is None else f" and {of_target:.0%} of the target")
        + " lies beyond the synthetic CT or under a density override, and is not tested.",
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
