"""Read the two images of `dose check` and `dose range`, and bring all into one frame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from synthct.core.errors import InputError
from synthct.core.frames import FrameLinks, place_in_frame
from synthct.core.parallel import thread_map
from synthct.core.plan import Plan
from synthct.core.scan import Scan
from synthct.core.structures import StructureSet
from synthct.core.verdict import Check
from synthct.core.volume import Volume
from synthct.dosimetry.calculation import DoseSettings
from synthct.dosimetry.density import Curve
from synthct.io.images import ImageSource
from synthct.io.rt.registration import RegistrationSource
from synthct.io.rt.structures import StructureSource
from synthct.qa.dose import validity
from synthct.qa.dose.structure_names import with_aliases
from synthct.qa.dose.tolerances import DoseTolerances
from synthct.recalculation.densities import DensityImage, density_image
from synthct.recalculation.placement import require_frame
from synthct.sampling.rasterise import set_in_frame
from synthct.workflows.inputs import is_sct, optional_registration, optional_structures, read_ct


@dataclass(frozen=True, eq=False)
class Pair:
    """A synthetic CT and its reference.

    Attributes:
        reference: The CT; or, if there is none, the synthetic CT itself.
        synthetic: As it was read.
        scans: The CT, if there is one, and the synthetic CT, in the reference's frame.
        contours: In that frame too.
        labels: What to call the reference and the synthetic CT.
        checks: Whether the inputs belong together, and could show a fault.
    """

    reference: Scan
    synthetic: Scan
    scans: Sequence[Scan]
    contours: StructureSet
    links: FrameLinks | None
    labels: tuple[str, str]
    checks: Sequence[Check]

    @property
    def notes(self) -> list[str]:
        return [*self.reference.notes, *self.synthetic.notes]

    def converted(self, curve: Curve, settings: DoseSettings) -> list[DensityImage]:
        """Convert each scan. The structures' External belongs to the first."""
        drawn = zip(self.scans, (self.contours.structures, ()), strict=False)
        return thread_map(lambda own: density_image(own[0], curve, settings, own[1]), drawn)


def read_contours(
    source: StructureSource | None, limits: DoseTolerances, *, target: str | None
) -> StructureSet:
    """Return the structures under their preferred names, if the target is among them."""
    if source is None and target:
        raise InputError(f"'{target}' needs a structure set. Pass --structures.")
    contours = with_aliases(optional_structures(source) or StructureSet(()), limits.aliases)
    if target:
        contours.named(target)
    return contours


def read_pair(
    ct: ImageSource | None,
    sct: ImageSource,
    contours: StructureSet,
    registration: RegistrationSource | None,
    *,
    plan: Plan | None,
    target: str | None,
) -> Pair:
    """Read the images. `plan` is given only if it must be this patient's."""
    synthetic = read_ct(sct, name="the sCT")
    reference = synthetic if ct is None else read_ct(ct, name="the CT")
    links = optional_registration(registration, reference, synthetic)
    checks = [
        *validity.patient_checks(s.identity for s in (reference, synthetic, contours, plan) if s),
        *validity.sct_verdict_checks(synthetic.provenance, has_ct=ct is not None),
    ]
    contours = set_in_frame(contours, reference.grid.frame_uid, links=links, needed=target)
    if ct is None:
        labels = ("bulk density", "sCT")
        return Pair(reference, synthetic, [synthetic], contours, links, labels, checks)
    checks += validity.reference_checks(
        reference, synthetic, are_synthetic=(is_sct(reference), is_sct(synthetic))
    )
    for scan in (reference, synthetic):
        require_frame(scan.grid.frame_uid, scan.name, links)
    names = (synthetic.name, reference.name)
    grid = place_in_frame(synthetic.grid, reference.grid, names=names, links=links)
    placed = Scan.of(Volume(synthetic.volume.array, grid))
    placed = replace(placed, name=synthetic.name, identity=synthetic.identity)
    registered = links and synthetic.grid.frame_uid != reference.grid.frame_uid
    labels = ("planned", "today") if registered else ("CT", "sCT")
    return Pair(reference, synthetic, [reference, placed], contours, links, labels, checks)
