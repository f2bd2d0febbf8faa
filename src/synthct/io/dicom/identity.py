"""Copy the patient and study attributes to a derived DICOM object."""

from dataclasses import dataclass

from pydicom import config
from pydicom.charset import python_encoding
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement
from pydicom.dataset import Dataset
from pydicom.uid import generate_uid
from pydicom.valuerep import validate_value

from synthct.core.scan import Identity
from synthct.io.dicom.files import items, raw_bytes, text
from synthct.io.dicom.frames import Frame

# Type 2 attributes: present even when they are empty.
_NAMES = ("PatientName", "PatientID", "ReferringPhysicianName")
_CHECKED = ("PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "AccessionNumber")
_OPTIONAL = (
    "IssuerOfPatientID",
    "StudyDescription",
    "PatientIdentityRemoved",
    "DeidentificationMethod",
    "LongitudinalTemporalInformationModified",
)


@dataclass(frozen=True)
class SourceHeader:
    """What `Identity.attributes` holds: one header of a series, and where its frames are."""

    header: Dataset
    frames: tuple[Frame, ...] = ()


def read_identity(header: Dataset, frames: tuple[Frame, ...] = ()) -> Identity:
    """Return the patient and study of a DICOM object, in the form that `copy_identity` takes."""
    shown = Dataset(dict(header.items()))  # Decoding a name discards its bytes.
    return Identity(
        patient_name=text(shown, "PatientName"),
        patient_id=text(shown, "PatientID"),
        birth_date=text(shown, "PatientBirthDate"),
        study_uid=text(shown, "StudyInstanceUID") or new_uid(),
        series_uid=text(shown, "SeriesInstanceUID"),
        attributes=SourceHeader(header, frames),
        image_uids=frozenset(frame.file.sop_uid for frame in frames),
        source_image_uids=frozenset(
            text(cited, "ReferencedSOPInstanceUID") for cited in items(shown, "SourceImageSequence")
        ),
    )


def source_of(identity: Identity) -> SourceHeader:
    """Return the header that an identity was read from, or build one if a user typed it."""
    if isinstance(identity.attributes, SourceHeader):
        return identity.attributes
    header = Dataset()
    put(header, "PatientName", identity.patient_name)
    put(header, "PatientID", identity.patient_id)
    put(header, "PatientBirthDate", identity.birth_date)
    if not (identity.patient_name + identity.patient_id).isascii():
        header.SpecificCharacterSet = "ISO_IR 192"
    return SourceHeader(header)


def copy_identity(identity: Identity, target: Dataset) -> None:
    """Give `target` the Patient and General Study modules, and the source's character set.

    Names and IDs keep their bytes. A malformed date, time, sex or accession number is left
    empty, and an over-long study ID is cut, since a receiver may refuse the object for them.
    Other text that goes into `target` must be ASCII.
    """
    header = source_of(identity).header
    optional = [keyword for keyword in _OPTIONAL if raw_bytes(header, keyword) != b""]
    target.update(copy_of(header, *_NAMES, *optional))
    for keyword in _CHECKED:
        put(target, keyword, valid_text(header, keyword))
    if target.PatientSex not in ("M", "F", "O"):
        target.PatientSex = ""
    study_id = text(header, "StudyID") if raw_bytes(header, "StudyID") is None else None
    put(target, "StudyID", (study_id or raw_bytes(header, "StudyID") or "")[:16])
    put(target, "StudyInstanceUID", identity.study_uid or new_uid())
    if methods := items(header, "DeidentificationMethodCodeSequence"):
        keywords = ("CodeValue", "CodingSchemeDesignator", "CodeMeaning")
        target.DeidentificationMethodCodeSequence = [copy_of(code, *keywords) for code in methods]
    elif target.get("PatientIdentityRemoved") == "YES" and "DeidentificationMethod" not in target:
        target.DeidentificationMethod = "Not stated in the source"
    if character_set := _character_set(header):
        target.SpecificCharacterSet = character_set


def copy_of(source: Dataset, *keywords: str) -> Dataset:
    """Return these text attributes of `source`, byte for byte. An absent one becomes empty."""
    copy = Dataset()
    for keyword in keywords:
        raw = raw_bytes(source, keyword)
        if raw is None or raw.isascii():
            put(copy, keyword, text(source, keyword) if raw is None else raw.decode().rstrip("\0 "))
        else:
            put(copy, keyword, raw.rstrip(b"\0 "))
    return copy


def valid_text(source: Dataset, keyword: str) -> str:
    """Return an ASCII attribute, or nothing if it breaks the rules of its value representation."""
    kind = dictionary_VR(keyword)
    found = text(source, keyword)
    found = found.replace({"DA": ".", "TM": ":"}[kind], "") if kind in ("DA", "TM") else found
    try:
        validate_value(kind, found, config.RAISE)
    except ValueError:
        return ""
    return found if found.isascii() else ""


def put(target: Dataset, keyword: str, content: str | bytes) -> None:
    """Set an attribute to a source's value, which may break the standard's rules."""
    kind = dictionary_VR(keyword)
    target.add(DataElement(keyword, kind, content, validation_mode=config.IGNORE))


def new_uid() -> str:
    """Return a fresh UID of the `2.25.` form."""
    return str(generate_uid(prefix=None))


def _character_set(header: Dataset) -> list[str]:
    """Return the source's character set, or one that can hold its bytes if it names none."""
    declared = text(header, "SpecificCharacterSet").split("\\")
    if any(declared) and all(name in python_encoding for name in declared):
        return declared
    content = b"".join(raw_bytes(header, k) or b"" for k in (*_NAMES, *_OPTIONAL, "StudyID"))
    if content.isascii():
        return []
    return ["ISO_IR 192" if content.decode(errors="replace").encode() == content else "ISO_IR 100"]
