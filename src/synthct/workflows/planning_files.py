"""The files that go with a planning CT: what is read beside it, and the registration's export."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from synthct.core.case import Case
from synthct.core.errors import InputError
from synthct.core.safe_write import output_folder
from synthct.core.scan import Scan
from synthct.io.images import ImageSource, read_scan

if TYPE_CHECKING:
    from synthct.io.rt.registration import RegistrationSource
    from synthct.io.rt.structures import StructureSource
    from synthct.resample import Warp
    from synthct.synthesis.planning_ct import Planning

OWN = "own"
REGISTRATION_FILES = ("deformation.mha", "rigid.dcm")


@dataclass(frozen=True)
class PlanningFiles:
    """See `synthct.predict`."""

    ct: ImageSource
    registration: RegistrationSource | None
    structures: StructureSource | None
    frame: Literal["source", "planning"]
    couch: bool

    def read(self, case: Case) -> Planning:
        from synthct.synthesis.planning_ct import Planning

        ct, registration, structures = self.ct, self.registration, self.structures
        if isinstance(ct, str | os.PathLike) and os.fspath(ct) == OWN:
            if case.ct is None:
                raise InputError(f"The case has no CT of its {OWN}. List one, or give its path.")
            ct = case.ct
            registration = registration or case.registration
            structures = structures or case.structures
        links = drawn = None
        if registration is not None:
            from synthct.io.rt.registration import read_registration

            links = read_registration(registration)
        if structures is not None:
            from synthct.io.rt.structures import read_structures

            drawn = read_structures(structures)
        return Planning(read_scan(ct, modality="CT"), links, self.frame, self.couch, drawn)


def export_registration(warp: Warp, folder: Path, *, scan: Scan, ct: Scan, overwrite: bool) -> None:
    """Write the whole mapping as ITK's kind of displacement field, and its rigid part as a REG.

    A REG is written only where it can be: between two frames of reference of DICOM series.
    """
    import SimpleITK as sitk

    from synthct.core.volume import Volume
    from synthct.io.images import to_simpleitk

    grid = warp.displacement_grid or scan.grid
    points = grid.points_mm(np.moveaxis(np.indices(grid.shape), 0, -1))
    vectors = (warp.source_points_mm(points) - points).astype(np.float32)
    field = sitk.Compose([to_simpleitk(Volume(vectors[..., axis], grid)) for axis in range(3)])
    with output_folder(folder, overwrite=overwrite, ours=REGISTRATION_FILES) as partial:
        sitk.WriteImage(field, partial / REGISTRATION_FILES[0])
        frames = {image.grid.frame_uid for image in (scan, ct)}
        if len(frames) == 2 and all(s.identity and s.identity.series_uid for s in (scan, ct)):
            from synthct.io.rt.registration import write_registration

            path = partial / REGISTRATION_FILES[1]
            write_registration(warp.matrix, path, fixed=ct, moving=scan, overwrite=False)
