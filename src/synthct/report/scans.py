"""What several reports say about a scan, and about how an sCT was made."""

from synthct.core.provenance import Provenance
from synthct.core.scan import Scan
from synthct.report.blocks import Facts, Section
from synthct.report.scales import grey_scale_of
from synthct.report.views import Layer

SEEN_IN_TRAINING = "The model saw this scan in training, so it says little about new patients."


def source_layers(scan: Scan) -> list[Layer]:
    """Return a layer for each channel of an MR or CBCT."""
    modality = scan.acquisition.modality
    kind = modality if modality in ("MR", "CBCT") else "Source"
    return [
        Layer(kind if len(scan.channels) == 1 else f"{kind} {name}", image, grey_scale_of(image))
        for name, image in scan.channels.items()
    ]


def provenance_section(provenance: Provenance | None) -> Section:
    return Section("How the sCT was made", [provenance and Facts.of(provenance)])


def provenance_labels(provenance: Provenance | None) -> dict[str, str]:
    """Return the column that a cohort's table has for an sCT that synthct made."""
    return {"sCT's verdict": provenance.verdict} if provenance else {}


def provenance_warnings(provenance: Provenance | None) -> list[str]:
    """Return warnings if the sCT did not pass, or if the model was trained on its scan."""
    warnings = []
    if provenance and provenance.verdict != "pass":
        warnings.append(f"The sCT was made with the verdict {provenance.verdict}.")
    if provenance and provenance.trained_on:
        warnings.append(SEEN_IN_TRAINING)
    return warnings
