"""A cohort of phantoms on disk, and a network small enough to learn it in seconds."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from synthct.core.volume import Volume
from synthct.imaging.phantom import Phantom
from synthct.io.images import write_image

SMALL_NETWORK = {
    "settings.widths": (24, 32, 48),
    "settings.encoder": (1, 2, 2),
    "settings.decoder": (1, 1),
    "settings.reach": 1,
    "settings.patch": (1, 32, 32),
    "training.batch_size": 16,
    "training.validations": 4,
}
_MAX_SHIFT_MM = 6.0


def write_phantom_cases(folder: Path, phantoms: Iterable[Phantom]) -> None:
    """Write a folder per patient, with a T1 MR and a CT that is shifted by a few millimetres."""
    for number, phantom in enumerate(phantoms, 1):
        shift = np.eye(4)
        shift[:3, 3] = np.random.default_rng(number).uniform(-1, 1, 3) * _MAX_SHIFT_MM
        ct = Volume(phantom.ct.array, phantom.ct.grid.moved(shift, frame_uid=None))
        for name, image in (("mr", phantom.t1), ("ct", ct)):
            write_image(image, folder / f"phantom{number}" / f"{name}.nii.gz")
