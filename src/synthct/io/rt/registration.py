"""Rigid spatial registrations (DICOM PS3.3, C.20.2)."""

import os
from pathlib import Path
from typing import TypeAlias

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset

from synthct.core.errors import InputError
from synthct.core.frames import FrameLinks
from synthct.core.grid import Floats
from synthct.core.scan import Scan
from synthct.io.dicom.files import items, numbers, text
from synthct.io.dicom.header import code, decimal, item, new_object, save
from synthct.io.rt.objects import dicom_source, image_references, open_rt_object

RegistrationSource: TypeAlias = str | os.PathLike[str] | FrameLinks

_ROUNDING = 1e-3


def read_registration(source: RegistrationSource) -> FrameLinks:
    """Read a REG file, or the only one in a folder. Deformable and scaling ones are refused."""
    if isinstance(source, FrameLinks):
        return source
    path = Path(source)
    dataset = open_rt_object(path, "registration")
    matrices: dict[str, Floats] = {}
    of_images: dict[str, Floats] = {}
    for entry in items(dataset, "RegistrationSequence"):
        frame_uid, matrix = text(entry, "FrameOfReferenceUID"), _chained(entry, path)
        if not frame_uid:  # Table C.20.2-1 lets the images stand for their frame.
            for image in items(entry, "ReferencedImageSequence"):
                of_images[text(image, "ReferencedSOPInstanceUID")] = matrix
            continue
        if not np.allclose(matrices.setdefault(frame_uid, matrix), matrix, atol=_ROUNDING):
            raise InputError(
                f"{path} gives the frame of reference {frame_uid} two different matrices, so it "
                "cannot say which image moves. Give one of the images a frame of its own."
            )
    if own_uid := text(dataset, "FrameOfReferenceUID"):
        matrices.setdefault(own_uid, np.eye(4))
    if len(matrices) < 2 and not of_images:
        raise InputError(f"{path} does not link two frames of reference. Export it again.")
    return FrameLinks(matrices, of_images)


def _chained(entry: Dataset, path: Path) -> Floats:
    steps = [
        numbers(step, "FrameOfReferenceTransformationMatrix")
        for group in items(entry, "MatrixRegistrationSequence")
        for step in items(group, "MatrixSequence")
    ]
    if not steps or any(len(step) != 16 for step in steps):
        raise InputError(f"{path} is damaged: a matrix is missing or incomplete. Export it again.")
    matrix = np.eye(4)
    for step in steps:
        matrix = np.reshape(step, (4, 4)) @ matrix
    _require_rigid(matrix, path)
    return matrix


def _require_rigid(matrix: Floats, name: object) -> None:
    rotation = matrix[:3, :3]
    if not (
        np.allclose(rotation.T @ rotation, np.eye(3), atol=_ROUNDING)
        and np.linalg.det(rotation) > 0
        and np.allclose(matrix[3], (0, 0, 0, 1), atol=1e-6)
    ):
        raise InputError(f"{name} scales, shears or mirrors the image. Use a rigid registration.")


def write_registration(moving_to_fixed: Floats, path: Path, *, fixed: Scan, moving: Scan) -> None:
    """Write a REG in the frame and study of `fixed`. Both scans must have been read from DICOM.

    Args:
        moving_to_fixed: 4 x 4, from points of `moving` to points of `fixed`. This is the inverse
            of `Registration.rigid`.
    """
    _require_rigid(moving_to_fixed, "The registration")
    identity, fixed_uid, _ = dicom_source(fixed)
    if dicom_source(moving)[1] == fixed_uid:
        raise InputError(
            f"{fixed.name} and {moving.name} share a frame of reference, and a REG can only link "
            "two different ones. Give one of them a frame of its own."
        )
    dataset = new_object(uid.SpatialRegistrationStorage, "REG", identity, frame_uid=fixed_uid)
    dataset.ContentLabel = "SYNTHCT"
    dataset.ContentDescription = "Rigid registration, research use"
    dataset.ContentCreatorName = dataset.Laterality = ""
    dataset.RegistrationSequence = [
        _entry(fixed, np.eye(4), code("125021", "Frame of Reference Identity")),
        _entry(moving, moving_to_fixed, code("125024", "Image Content-based Alignment")),
    ]
    dataset.ReferencedSeriesSequence = [_series_reference(fixed)]
    moving_study_uid = dicom_source(moving)[0].study_uid
    if moving_study_uid == identity.study_uid:
        dataset.ReferencedSeriesSequence.append(_series_reference(moving))
    else:
        dataset.StudiesContainingOtherReferencedInstancesSequence = [
            item(
                StudyInstanceUID=moving_study_uid,
                ReferencedSeriesSequence=[_series_reference(moving)],
            )
        ]
    save(dataset, path)


def _entry(scan: Scan, matrix: Floats, method: Dataset) -> Dataset:
    _, frame_uid, frames = dicom_source(scan)
    step = item(
        FrameOfReferenceTransformationMatrixType="RIGID",
        FrameOfReferenceTransformationMatrix=[decimal(value) for value in matrix.ravel()],
    )
    return item(
        FrameOfReferenceUID=frame_uid,
        ReferencedImageSequence=image_references(frames),
        MatrixRegistrationSequence=[
            item(MatrixSequence=[step], RegistrationTypeCodeSequence=[method])
        ],
    )


def _series_reference(scan: Scan) -> Dataset:
    identity, _, frames = dicom_source(scan)
    return item(
        SeriesInstanceUID=identity.series_uid, ReferencedInstanceSequence=image_references(frames)
    )
