"""Checks on an sCT of bulk densities."""

from synthct.core.verdict import Check
from synthct.synthesis.bulk import FAT_HU, LUNG_HU, BulkCt


def bulk_checks(found: BulkCt) -> list[Check]:
    """Say what was guessed. Nothing shows that the guess is right, so it never passes."""
    fat = "Fat is water too, as there are no Dixon water and fat images."
    if found.fat_cm3 is not None:
        fat = f"{found.fat_cm3:,.0f} cm3 of fat has {FAT_HU} HU."
    gas = "Gas is left as water, since this scan does not tell it from dark fat."
    if found.gas_cm3 is not None:
        gas = (
            f"{found.gas_cm3:,.0f} cm3 without signal was taken for gas; metal would look the same."
        )
    message = f"Bulk densities are a guess. Bone is water unless you assign it a value. {fat} {gas}"
    checks = [Check("bulk densities", "review", message)]
    if found.lung_cm3:
        message = (
            f"{found.lung_cm3:,.0f} cm3 without signal was taken for lung, with {LUNG_HU} HU. Bulk "
            "densities are meant for the pelvis: contour the lungs, and assign them a value."
        )
        checks.append(Check("lung", "review", message))
    return checks
