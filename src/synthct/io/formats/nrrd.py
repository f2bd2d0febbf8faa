"""NRRD: `.nrrd`, and `.nhdr` with its voxels in a second file."""

from pathlib import Path

import nrrd
import numpy as np
from nrrd.reader import _determine_datatype

from synthct.core.provenance import Provenance
from synthct.core.volume import Volume
from synthct.io.formats import voxels
from synthct.io.provenance import PROVENANCE_KEY, parse_provenance, provenance_text

_SIGNS_TO_LPS = {
    "left-posterior-superior": (1, 1, 1),
    "lps": (1, 1, 1),
    "right-anterior-superior": (-1, -1, 1),
    "ras": (-1, -1, 1),
    "left-anterior-superior": (1, -1, 1),
    "las": (1, -1, 1),
}
_UNITS_MM = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "": 1.0}


def read_header(path: Path) -> voxels.Header:
    """Read the header, or raise ValueError with the cause."""
    with path.open("rb") as file:
        if file.read(4) != b"NRRD":
            raise ValueError("it has no NRRD header")
        file.seek(0)
        fields = nrrd.read_header(file)
        end = file.tell()
    shape = voxels.volume_shape(fields["sizes"].tolist())
    signs = _SIGNS_TO_LPS.get(fields.get("space", "").lower())
    if not signs or not {"space directions", "space origin"} <= fields.keys():
        raise ValueError("it states no patient space, directions and origin")
    if fields["encoding"] not in ("raw", "gzip", "gz"):
        raise ValueError(f"its encoding is {fields['encoding']}, not raw or gzip")
    units = fields.get("space units", ["mm"] * 3)
    if not set(units) <= _UNITS_MM.keys():
        raise ValueError(f"its units are {', '.join(units)}, not mm, cm or m")
    to_lps_mm = np.multiply(signs, [_UNITS_MM[unit] for unit in units])
    detached = fields.get("data file", fields.get("datafile"))
    return voxels.Header(
        shape,
        voxels.affine_from_steps(
            fields["space directions"][:3] * to_lps_mm, fields["space origin"] * to_lps_mm
        ),
        _determine_datatype(fields),
        path.parent / detached if detached else path,
        start=0 if detached else end,
        skip=max(fields.get("byte skip", 0), 0),
        compressed=fields["encoding"] != "raw",
        provenance=parse_provenance(fields[PROVENANCE_KEY]) if PROVENANCE_KEY in fields else None,
    )


def write(volume: Volume, path: Path, provenance: Provenance | None) -> None:
    """Write an uncompressed `.nrrd`."""
    dtype = volume.array.dtype
    fields = {
        "type": {"float32": "float", "float64": "double"}.get(dtype.name, dtype.name),
        "dimension": "3",
        "space": "left-posterior-superior",
        "sizes": " ".join(map(str, volume.grid.shape[::-1])),
        "space directions": nrrd.format_matrix(voxels.file_order_steps(volume.grid)),
        "kinds": "domain domain domain",
        "endian": "little",
        "encoding": "raw",
        "space origin": nrrd.format_vector(volume.grid.origin_mm),
    }
    lines = [f"{key}: {value}" for key, value in fields.items()]
    if provenance:
        lines.append(f"{PROVENANCE_KEY}:={provenance_text(provenance)}")
    with path.open("wb") as file:
        file.write("\n".join(["NRRD0004", *lines, "", ""]).encode())
        voxels.write_voxels(file, volume.array)
