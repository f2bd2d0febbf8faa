"""NRRD: `.nrrd`, and `.nhdr` with its voxels in a second file."""

from pathlib import Path
from typing import Any

import nrrd
import numpy as np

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
# NRRD has many names for a type, such as `unsigned short int`. The first match gives its size.
_TYPE_BYTES = {
    1: ("8", "char"),
    2: ("16", "short"),
    8: ("64", "long", "double"),
    4: ("int", "float"),
}


def read_header(path: Path) -> voxels.Header:
    """Read the header, or raise ValueError with the cause."""
    with path.open("rb") as file:
        if file.read(4) != b"NRRD":
            raise ValueError("it has no NRRD header")
        file.seek(0)
        # Given bytes, pynrrd would drop the non-ASCII letters of a data file's name.
        fields = nrrd.read_header(line.decode(errors="replace") for line in file)
        end = file.tell()
    shape = voxels.volume_shape(fields["sizes"].tolist())
    signs = _SIGNS_TO_LPS.get(fields.get("space", "").lower())
    if not signs or not {"space directions", "space origin"} <= fields.keys():
        raise ValueError("it states no patient space, directions and origin")
    if fields["encoding"] not in ("raw", "gzip", "gz"):
        raise ValueError(f"its encoding is {fields['encoding']}, not raw or gzip")
    skip = fields.get("byte skip", fields.get("byteskip", 0))
    if skip < 0 or fields.get("line skip", fields.get("lineskip")):
        raise ValueError("it does not state at which byte its voxels start")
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
        _dtype(fields),
        path.parent / detached if detached else path,
        start=0 if detached else end,
        skip=skip,
        compressed=fields["encoding"] != "raw",
        provenance=parse_provenance(fields[PROVENANCE_KEY]) if PROVENANCE_KEY in fields else None,
    )


def write(volume: Volume, path: Path, provenance: Provenance | None, comment: str) -> None:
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
        **({"content": comment} if comment else {}),
    }
    lines = [f"{key}: {value}" for key, value in fields.items()]
    if provenance:
        lines.append(f"{PROVENANCE_KEY}:={provenance_text(provenance)}")
    with path.open("wb") as file:
        file.write("\n".join(["NRRD0004", *lines, "", ""]).encode())
        voxels.write_voxels(file, volume.array)


def _dtype(fields: dict[str, Any]) -> np.dtype[Any]:
    name = fields["type"]
    size = next((n for n, words in _TYPE_BYTES.items() if any(w in name for w in words)), None)
    if size is None:
        raise ValueError(f"its voxels are of the type {name}")
    kind = "f" if name in ("float", "double") else "u" if name.startswith("u") else "i"
    order = {"little": "<", "big": ">"}[fields["endian"]] if size > 1 else "|"
    return np.dtype(f"{order}{kind}{size}")
