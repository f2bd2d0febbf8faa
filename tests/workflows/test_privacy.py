"""What training stores does not say who the patients were."""

import zipfile

import numpy as np
import pytest
from support import dicom_maker
from support.tiny_models import TINY_CHANGES, as_options

from synthct.imaging.phantom import pelvis_phantom

pytestmark = pytest.mark.slow

CLINIC = "StWrensley"


def identity(number):
    return {
        "PatientName": f"Quaxley{number}^Ysolde",
        "PatientID": f"MRN-771204{number}",
        "PatientBirthDate": f"1943021{number}",
        "PatientAddress": "Thistledown Row",
        "AccessionNumber": f"ACC99310{number}",
        "StudyID": f"STUDY6612{number}",
        "StudyDate": f"2031071{number}",
        "SeriesDate": f"2031081{number}",
        "StudyDescription": "Ysolde's recurrence",
        "SeriesDescription": "Asked for by Pemberthy",
        "ProtocolName": "Pemberthy's protocol",
        "ReferringPhysicianName": "Pemberthy^Oswin",
        "InstitutionName": CLINIC,
        "StationName": "BUNKER-ZETA",
        "DeviceSerialNumber": "SN-5531-QX",
        "StudyInstanceUID": dicom_maker.new_uid(),
        "FrameOfReferenceUID": dicom_maker.new_uid(),
    }


def write_patient(folder, number):
    """Write an MR and a CT, and return all in them that identifies the patient."""
    phantom, facts = pelvis_phantom(number, spacing_mm=(12, 8, 8)), identity(number)
    secrets = {*facts.values(), "Quaxley", "Ysolde", "Pemberthy"}
    secrets |= {f"{d[:4]}-{d[4:6]}-{d[6:]}" for key, d in facts.items() if key.endswith("Date")}
    for modality, image in (("MR", phantom.t1), ("CT", phantom.ct)):
        datasets = dicom_maker.slices(
            image.array.astype(np.int16),
            modality=modality,
            positions=dicom_maker.at_heights(*range(0, 12 * len(image.array), 12)),
            PixelSpacing=[8, 8],
            SliceThickness=12,
            **facts,
        )
        dicom_maker.save(datasets, folder / modality)
        secrets |= {uid for d in datasets for uid in (d.SeriesInstanceUID, d.SOPInstanceUID)}
    return secrets


def found_in(path, secrets):
    """Search a file's path and bytes, and those of its members if it is an archive."""
    content = f"{path.parent.name}/{path.name}".encode() + path.read_bytes()
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            content += b"".join(map(archive.read, archive.namelist()))
    encodings = ("utf-8", "utf-16-le", "utf-32-le")
    return {text for text in secrets if any(text.encode(code) in content for code in encodings)}


def test_a_model_its_checkpoints_and_its_logs_hold_no_identity(cli, tmp_path):
    cases, out = tmp_path / CLINIC / "cases", tmp_path / CLINIC / "out"
    names, secrets = [f"Marrowby_{number}" for number in range(3)], {tmp_path.name}
    for number, name in enumerate(names):
        secrets |= write_patient(cases / name, number)
    options = as_options({**TINY_CHANGES, "preparation.registration": "rigid"})
    done = cli(
        "train", cases, "-o", out / "model", "--steps=2", "--tensorboard", "--anonymous", *options
    )
    assert done.status == 0, done.err

    found = {
        path.relative_to(out).as_posix(): found_in(path, {*secrets, *names})
        for path in out.rglob("*")
        if path.is_file()
    }
    for kind in ("card.json", "safetensors", "checkpoint.pt", "log.csv", "tfevents", "npz", "html"):
        assert any(kind in name for name in found)
    # The list of prepared cases keeps the names of their folders, and nothing else does.
    leaks = {name: texts for name, texts in found.items() if texts}
    assert leaks == {"model.training/prepared/prepared.json": set(names)}
    assert not [text for text in secrets - {CLINIC, tmp_path.name} if text in done.out + done.err]
    assert {"Quaxley", CLINIC} <= found_in(next(cases.rglob("*.dcm")), secrets)
