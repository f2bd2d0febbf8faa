"""What the compiled transport code shares: random streams, vectors and the voxels' layout."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from synthct.core.compiled import compiled
from synthct.core.volume import Array
from synthct.storage.checksum import checksum_of, file_checksum

Vector: TypeAlias = tuple[float, float, float]
Function = TypeVar("Function", bound=Callable[..., object])

_FAST_MATH = {"contract", "arcp"}
# The kernels allocate nothing, so reference counts, on which threads would contend, are off.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": _FAST_MATH, "_nrt": False}
_NO_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_SHARED_SOURCES = ("kernels.py", "electrons.py", "physics.py")

# A waiting particle's row: position, direction, energy and, for a photon, its weight in each image.
WEIGHTS = 7
# A cell packs a voxel of one image into 32 bits, as the kernels mostly wait for memory.
MATERIAL_BITS, FAR_BIT, UNIFORM_BIT, DENSITY_SHIFT = 0x3F, 0x40, 0x80, 8
DENSITY_STEP = 2.0**-19


class Voxels(NamedTuple):
    """Images on one axial grid. Positions are (x, y, z) millimetres from its outer corner.

    Attributes:
        cells: By flat voxel index and image: the density, the material number, whether the
            neighbours have about the same density, and whether it is far from the body.
        counts: Voxels along x, y and z.
        size_mm: Of a voxel, along x, y and z.
    """

    cells: Array
    counts: tuple[int, int, int]
    size_mm: Vector


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    # numba watches only the kernel's own file, but names its cache after the function. So new
    # physics in the files that are compiled into it gets a new cache.
    sources = (file_checksum(Path(__file__).with_name(name)) for name in _SHARED_SOURCES)
    function.__qualname__ += f"_{checksum_of(*sources)[:8]}"
    return compiled(**_OPTIONS)(function)


def helper(function: Function) -> Function:
    """Compile a function that only kernels call, which is quicker without Python's wrappers."""
    return cast(Function, numba.njit(forceinline=True, **_OPTIONS, **_NO_WRAPPERS)(function))


def _prefetch(context: Any, array: Any, index: Any) -> Any:
    """Start fetching an element of a flat array, so that the wait overlaps other work."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        flags = [cgutils.int32_t(flag) for flag in (0, 3, 1)]  # To read, in all caches, as data.
        kind = ir.FunctionType(ir.VoidType(), [address.type, *(flag.type for flag in flags)])
        call = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(call, [address, *flags])
        return context.get_dummy_value()

    return numba.void(array, numba.intp), generate


prefetch = cast(Callable[[Array, int], None], intrinsic(_prefetch))


@helper
def matter_in(cell: int) -> tuple[float, int]:
    """Return a cell's density in g/cm3, and its material number."""
    return (cell >> DENSITY_SHIFT) * DENSITY_STEP, cell & MATERIAL_BITS


@helper
def store(row: Array, position: Vector, direction: Vector, mev: float) -> None:
    row[0], row[1], row[2] = position
    row[3], row[4], row[5] = direction
    row[6] = mev


@helper
def load(row: Array) -> tuple[Vector, Vector, float]:
    return (row[0], row[1], row[2]), (row[3], row[4], row[5]), row[6]


@helper
def random_bits(key: int, counter: int) -> int:
    """Return 64 bits of the stream `key` (SplitMix64). They also serve as a child's key."""
    bits = np.uint64(key) + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits ^ (bits >> np.uint64(31)))  # type: ignore[return-value]


@helper
def fraction(bits: int) -> float:
    """Turn the upper half of random bits into a number strictly between 0 and 1."""
    return ((bits >> 32) + 0.5) / 2**32 + 0.5


@helper
def along(start: Vector, direction: Vector, distance: float) -> Vector:
    return (
        start[0] + distance * direction[0],
        start[1] + distance * direction[1],
        start[2] + distance * direction[2],
    )


@helper
def scaled(vector: Vector, factor: float) -> Vector:
    return vector[0] * factor, vector[1] * factor, vector[2] * factor


@helper
def deflected(direction: Vector, cosine: float, sine: float, azimuth: Array, bits: int) -> Vector:
    """Turn a unit vector by a polar angle, at an azimuth taken from the lowest random bits."""
    x, y, z = direction
    row = bits & (len(azimuth) - 1)
    across, up = sine * azimuth[row, 0], sine * azimuth[row, 1]
    sign = math.copysign(1.0, z)
    tilt = x * across + y * up
    forward = cosine - tilt / (1 + sign * z)
    return across + x * forward, up + y * forward, z * cosine - sign * tilt


@helper
def interpolated(table: Array, position: float) -> float:
    row = int(position)
    return table[row] + (position - row) * (table[row + 1] - table[row])  # type: ignore[no-any-return]
