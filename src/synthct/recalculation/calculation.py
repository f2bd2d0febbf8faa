"""Calculate a placed plan on the images of one patient."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from synthct.core.dose import Dose
from synthct.core.progress import Progress
from synthct.core.scan import Scan
from synthct.core.volume import Array, Volume
from synthct.dosimetry.calculation import DoseSettings, Noise, calculate_doses
from synthct.dosimetry.delivery import Delivery
from synthct.dosimetry.machines import GENERIC_BEAM_MODEL
from synthct.recalculation.densities import DoseGridImages
from synthct.recalculation.placement import Treatment

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Calculation:
    """How a dose was calculated. Show `beam_model` wherever the dose is shown."""

    beam_model: str
    plan: str
    machine: str
    field_tesla: float
    isocentre_mm: Sequence[float]
    noise: Noise
    settings: DoseSettings


def deliver(
    treatment: Treatment,
    patient: DoseGridImages,
    settings: DoseSettings,
    *,
    region: Array | None = None,
    progress: Progress,
) -> tuple[list[Volume], Calculation]:
    """Return the dose in each of the patient's images. `region` is where noise is judged."""
    delivery = Delivery(treatment.plan, treatment.machine, treatment.placement)
    doses, noise = calculate_doses(
        patient.densities, delivery, settings, region=region, progress=progress
    )
    logger.info("Calculated %d dose(s) on %s: %s.", len(doses), patient.grid, noise)
    calculation = Calculation(
        beam_model=GENERIC_BEAM_MODEL,
        plan=treatment.plan.name,
        machine=treatment.machine_name,
        field_tesla=treatment.machine.field_tesla,
        isocentre_mm=treatment.isocentre_mm.tolist(),
        noise=noise,
        settings=settings,
    )
    return [dose.with_array(dose.array * patient.body) for dose in doses], calculation


def as_dose(volume: Volume, scan: Scan, treatment: Treatment, *, name: str) -> Dose:
    """Label a calculated dose with the patient whose image it lies on, and with its plan."""
    return Dose(
        volume,
        kind="PHYSICAL",
        summation="PLAN",
        plan_uid=treatment.plan.uid,
        identity=scan.identity or treatment.plan.identity,
        name=name,
    )
