"""Read the pixels of frames: stored values, then rescaled ones."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from synthct.core.hounsfield import AIR_HU, MIN_HU
from synthct.core.parallel import spans, thread_count, thread_map
from synthct.core.volume import Array
from synthct.io.dicom.decoder import decoded_planes
from synthct.io.dicom.files import refusing_damage
from synthct.io.dicom.frames import Frame

_INT16 = np.iinfo(np.int16)
_FEWEST_FRAMES_PER_THREAD = 16
# Some writers pad the pixel data a little. A larger excess means that the stated size is wrong.
_MOST_EXCESS = 1 / 16


def stored_planes(frames: Sequence[Frame]) -> Iterator[Array]:
    """Yield the stored values of each frame, with the bits beyond BitsStored cleared."""
    for plain, run in itertools.groupby(frames, lambda frame: bool(frame.file.plain_span)):
        alike = list(run)
        yield from map(_plain_plane, alike) if plain else decoded_planes(alike)


def read_values(frames: Sequence[Frame], *, is_ct: bool) -> tuple[Array, Array | None]:
    """Return the rescaled values of a stack and, if it has padding, a mask of the other pixels.

    The values are int16 if that holds them exactly, and float32 otherwise.
    """
    rescales = [frame.rescale for frame in frames if frame.rescale]
    if all(slope == 1 and intercept.is_integer() for slope, intercept in rescales):
        with contextlib.suppress(OverflowError):
            return _read_as(np.int16, frames, is_ct)
    return _read_as(np.float32, frames, is_ct)


def _read_as(kind: type, frames: Sequence[Frame], is_ct: bool) -> tuple[Array, Array | None]:
    values: Array = np.empty((len(frames), *frames[0].file.shape), kind)
    padded = np.zeros(values.shape, bool)  # Takes no memory until it is written to.

    def read(part: slice) -> bool:
        for k, stored in enumerate(stored_planes(frames[part]), part.start):
            _rescale(stored, frames[k].rescale or (1.0, 0.0), out=values[k], is_ct=is_ct)
            if padding := frames[k].file.padding:
                np.logical_and(stored >= padding[0], stored <= padding[1], out=padded[k])
                np.copyto(values[k], int(AIR_HU) if is_ct else 0, where=padded[k])
        return any(frame.file.padding for frame in frames[part]) and bool(padded[part].any())

    share = max(math.ceil(len(frames) / thread_count()), _FEWEST_FRAMES_PER_THREAD)
    has_padding = any(thread_map(read, spans(len(frames), most=share)))
    return values, np.logical_not(padded, out=padded) if has_padding else None


def _rescale(stored: Array, rescale: tuple[float, float], *, out: Array, is_ct: bool) -> None:
    """Fill `out`, or raise OverflowError if it is int16 and the values do not fit."""
    slope, intercept = rescale
    low, high = sorted(float(end) * slope + intercept for end in (stored.min(), stored.max()))
    if out.dtype != np.int16:
        out[...] = stored * slope + intercept
    elif low < _INT16.min or high > _INT16.max:
        raise OverflowError
    else:  # Sums wrap round in 16 bits, so they are right whenever the result fits.
        offset = np.int64(intercept).astype(np.int16)
        np.add(stored, offset, out=out, dtype=np.int16, casting="unsafe")
    if is_ct and low < MIN_HU:
        np.maximum(out, int(MIN_HU), out=out)


def _plain_plane(frame: Frame) -> Array:
    """Read an uncompressed frame from where the header scan found it, without parsing again."""
    file = frame.file
    offset, length = file.plain_span or (0, 0)
    unused = file.bits_allocated - file.bits_stored
    with refusing_damage(file.path), file.path.open("rb", buffering=0) as stream:
        if file.bits_allocated not in (8, 16, 32) or not 0 <= unused < file.bits_allocated:
            raise ValueError(f"it stores {file.bits_stored} of {file.bits_allocated} bits a pixel")
        dtype = np.dtype(f"<{'i' if file.signed else 'u'}{file.bits_allocated // 8}")
        size = math.prod(file.shape) * dtype.itemsize
        if not 0 <= length - size * file.frame_count <= size * _MOST_EXCESS + 1:
            raise ValueError(f"it has {length:,} bytes of pixels, not {size * file.frame_count:,}")
        stream.seek(offset + frame.index * size)
        plane = np.frombuffer(stream.read(size), dtype).reshape(file.shape)
    return (plane << unused) >> unused if unused else plane
