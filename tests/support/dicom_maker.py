"""Build DICOM files as scanners write them, with pydicom alone."""

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

AXIAL = (1, 0, 0, 0, 1, 0)
SAGITTAL = (0, 1, 0, 0, 0, -1)
ORIGIN_MM = (-20.0, -30.0, 40.0)
PIXEL_SPACING_MM = (1.5, 1.0)


def new_uid():
    return uid.generate_uid(prefix=None)


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def instance(sop_class, **attributes):
    dataset = item(SOPClassUID=sop_class, SOPInstanceUID=new_uid(), PatientID="P1")
    dataset.update(attributes)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return dataset


def ramp(shape=(6, 8, 10), dtype="i2"):
    """Voxels that all differ, so that any flip or swap shows."""
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


def decimals(values):
    return [f"{value:.9g}" for value in values]


def slices(stored=None, *, modality="CT", cosines=AXIAL, positions=None, **attributes):
    """One dataset per plane; by default 2 mm apart along the normal, from ORIGIN_MM."""
    stored = ramp() if stored is None else stored
    if positions is None:
        normal = np.cross(cosines[:3], cosines[3:])
        positions = ORIGIN_MM + np.outer(range(len(stored)), 2 * normal)
    shared = {
        "Modality": modality,
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "PatientName": "Doe^Jane",
        "PatientPosition": "HFS",
        "StudyInstanceUID": "2.25.1",
        "FrameOfReferenceUID": "2.25.2",
        "SeriesInstanceUID": new_uid(),
        "SeriesNumber": 1,
        "ImageOrientationPatient": decimals(cosines),
        "PixelSpacing": list(PIXEL_SPACING_MM),
        "SliceThickness": 2,
        "Rows": stored.shape[1],
        "Columns": stored.shape[2],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": int(stored.dtype.kind == "i"),
        **({"RescaleSlope": 1, "RescaleIntercept": 0} if modality == "CT" else {}),
        **attributes,
    }
    sop_class = uid.CTImageStorage if modality == "CT" else uid.MRImageStorage
    return [
        instance(sop_class, **shared, ImagePositionPatient=decimals(at), PixelData=plane.tobytes())
        for at, plane in zip(positions, stored, strict=True)
    ]


def at_heights(*z_mm):
    return [(*ORIGIN_MM[:2], z) for z in z_mm]


def enhanced(datasets):
    """One enhanced CT file that holds these slices, with their spacing in the shared groups."""
    first = datasets[0]
    moved = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "Rescale", "SOP")
    kept = {e.keyword: e.value for e in first if not e.keyword.startswith(moved)}
    whole = instance(uid.EnhancedCTImageStorage, **kept, NumberOfFrames=len(datasets))
    whole.PixelData = b"".join(dataset.PixelData for dataset in datasets)
    whole.SharedFunctionalGroupsSequence = [
        item(PixelMeasuresSequence=[item(PixelSpacing=first.PixelSpacing)])
    ]
    whole.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=d.ImagePositionPatient)],
            PlaneOrientationSequence=[item(ImageOrientationPatient=d.ImageOrientationPatient)],
            PixelValueTransformationSequence=[
                item(RescaleSlope=d.RescaleSlope, RescaleIntercept=d.RescaleIntercept)
            ],
        )
        for d in datasets
    ]
    return whole


def save(datasets, folder):
    """Save under names that say nothing of the order, and return the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    for dataset in datasets:
        dataset.filename = folder / f"{new_uid()}.dcm"
        dataset.save_as(dataset.filename, enforce_file_format=True)
    return folder


def voxel_mm(dataset, row, column):
    """Equation C.7.6.2.1-1 of the standard."""
    cosines = np.array(dataset.ImageOrientationPatient, dtype=float)
    between_rows, between_columns = map(float, dataset.PixelSpacing)
    start = np.array(dataset.ImagePositionPatient, dtype=float)
    return start + cosines[:3] * between_columns * column + cosines[3:] * between_rows * row


def brightest_mm(volume):
    return volume.grid.points_mm(np.unravel_index(volume.array.argmax(), volume.grid.shape))
