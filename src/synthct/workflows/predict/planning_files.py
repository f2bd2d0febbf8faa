"""The files that go with a planning CT: what is read beside it, and the registration's export."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from synthct.core.case import Case
from synthct.core.errors import InputError
from synthct.core.scan import Scan
from synthct.io.formats.metaimage import write_vectors
from synthct.io.images import ImageSource, read_scan
from synthct.storage.safe_write import output_folder

if TYPE_CHECKING:
    from synthct.io.rt.registration import RegistrationSource
    from synthct.io.rt.structures import StructureSource
    from synthct.sampling.resample import Warp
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

    def of(self, case: Case) -> PlanningFiles:
        """Fill in a case's own files, if those were asked for."""
        if not (isinstance(self.ct, str | os.PathLike) and os.fspath(self.ct) == OWN):
            return self
        if case.ct is None:
            raise InputError(f"The case has no CT of its {OWN}. List one, or give its path.")
        return replace(
            self,
            ct=case.ct,
            registration=self.registration or case.registration,
            structures=self.structures or case.structures,
        )

    def read(self) -> Planning:
        from synthct.synthesis.planning_ct import Planning

        links = drawn = None
        if self.registration is not None:
            from synthct.io.rt.registration import read_registration

            links = read_registration(self.registration)
        if self.structures is not None:
            from synthct.io.rt.structures import read_structures

            drawn = read_structures(self.structures)
        return Planning(read_scan(self.ct, modality="CT"), links, self.frame, self.couch, drawn)


def export_registration(warp: Warp, folder: Path, *, scan: Scan, ct: Scan, overwrite: bool) -> None:
    """Write the whole mapping as ITK's kind of displacement field, and its rigid part as a REG.

    A REG is written only where it can be: between two frames of reference of DICOM series.
    """
    grid = warp.displacement_grid or scan.grid
    points = grid.points_mm(np.moveaxis(np.indices(grid.shape), 0, -1))
    vectors = (warp.source_points_mm(points) - points).astype(np.float32)
    with output_folder(folder, overwrite=overwrite, ours=REGISTRATION_FILES) as partial:
        write_vectors(vectors, grid, partial / REGISTRATION_FILES[0])
        frames = {image.grid.frame_uid for image in (scan, ct)}
        if len(frames) == 2 and all(s.identity and s.identity.series_uid for s in (scan, ct)):
            from synthct.io.rt.registration import write_registration

            path = partial / REGISTRATION_FILES[1]
            write_registration(warp.matrix, path, fixed=ct, moving=scan, overwrite=False)
