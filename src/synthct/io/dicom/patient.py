"""Give a scan from NIfTI, MHA or NRRD the patient facts that DICOM output needs."""

from dataclasses import replace

from synthct.core.errors import InputError
from synthct.core.frames import place_in_frame
from synthct.core.scan import Identity, Scan
from synthct.core.volume import Volume
from synthct.io.dicom.ct_series import require_dicom_facts
from synthct.io.dicom.identity import SourceHeader, new_uid, source_of

_MOST_BYTES = 64


def with_patient(
    scan: Scan,
    *,
    reference: Scan | None = None,
    patient_id: str | None = None,
    patient_name: str | None = None,
    patient_position: str | None = None,
) -> Scan:
    """Return `scan` ready to be the source of a CT series, or refuse it. Nothing is guessed.

    Args:
        scan: The source scan. A DICOM scan needs none of the other arguments.
        reference: A DICOM series in the same coordinates, such as the one that `scan` was
            converted from. It gives the patient, study, frame of reference and position.
        patient_id: The patient ID for a new study, if there is no reference.
        patient_name: The name that goes with `patient_id`, as `Family^Given`.
        patient_position: The position, such as `HFS`, if no header states one.
    """
    if sum(map(bool, (scan.identity, reference, patient_id or patient_name))) > 1:
        raise InputError(
            f"The patient of {scan.name} is given twice. It comes from its own DICOM header, from "
            "a reference series, or from an ID and name: give only one."
        )
    if reference:
        scan = _with_patient_of(scan, reference)
    elif patient_id:
        scan = replace(scan, identity=_typed_identity(patient_id, patient_name or ""))
    if patient_position:
        stated, given = scan.acquisition.patient_position, patient_position.upper()
        if stated not in (None, given):
            raise InputError(
                f"The header gives {scan.name} the position {stated}, not {given}. Leave it out."
            )
        scan = replace(scan, acquisition=replace(scan.acquisition, patient_position=given))
    require_dicom_facts(scan)
    return scan


def _with_patient_of(scan: Scan, reference: Scan) -> Scan:
    if reference.identity is None:
        raise InputError(f"{reference.name} is not DICOM, so it names no patient. Pass a series.")
    grid = place_in_frame(scan.grid, reference.grid, names=(scan.name, reference.name))
    position = reference.acquisition.patient_position
    # The reference's slices were not used, so they are not cited as sources.
    header_only = SourceHeader(source_of(reference.identity).header)
    return replace(
        scan,
        channels={name: Volume(image.array, grid) for name, image in scan.channels.items()},
        field_of_view=scan.field_of_view and Volume(scan.field_of_view.array, grid),
        acquisition=replace(scan.acquisition, patient_position=position),
        identity=replace(reference.identity, attributes=header_only),
    )


def _typed_identity(patient_id: str, patient_name: str) -> Identity:
    for typed in (patient_id, patient_name):
        if "\\" in typed or not typed.isprintable() or len(typed.encode()) > _MOST_BYTES:
            raise InputError(
                f"{typed!r} does not fit a DICOM name or ID. Use at most {_MOST_BYTES} "
                "characters, and no backslash."
            )
    return Identity(patient_name=patient_name, patient_id=patient_id, study_uid=new_uid())
