"""Read the pixels of frames: stored values, then rescaled ones."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.encaps import generate_frames
from pydicom.pixels import get_decoder, pixel_array

from synthct.core.errors import InputError
from synthct.core.hounsfield import AIR_HU, MIN_HU
from synthct.core.volume import Array
from synthct.io.dicom.files import open_dicom, refusing_damage
from synthct.io.dicom.frames import Frame, ImageFile

_END_OF_IMAGE = b"\xff\xd9"
_PADDED_AT_MOST_ONE_IN = 16
_INT16 = np.iinfo(np.int16)


def stored_planes(frames: Sequence[Frame]) -> Iterator[Array]:
    """Yield the stored values of each frame, with the bits beyond BitsStored cleared."""
    for file, run in itertools.groupby(frames, lambda frame: frame.file):
        indices = [frame.index for frame in run]
        with refusing_damage(file.path):
            for plane in (_plain_planes if file.plain_span else _decoded_planes)(file, indices):
                unused = 8 * plane.itemsize - file.bits_stored
                yield (plane << unused) >> unused if unused > 0 else plane


def read_values(frames: Sequence[Frame], *, is_ct: bool) -> tuple[Array, Array | None]:
    """Return the rescaled values of a stack, and where they are not padding, if any are.

    The values are int16 if that holds them exactly, and float32 otherwise.
    """
    shape = (len(frames), *frames[0].file.shape)
    values: Array = np.empty(shape, np.int16)
    measured = None
    for k, (frame, stored) in enumerate(zip(frames, stored_planes(frames), strict=True)):
        padded = None
        if frame.file.padding:
            padded = (stored >= frame.file.padding[0]) & (stored <= frame.file.padding[1])
        slope, intercept = frame.rescale or (1.0, 0.0)
        low, high = (float(end) * slope + intercept for end in (stored.min(), stored.max()))
        whole = slope == 1 and intercept.is_integer()
        if whole and values.dtype == np.int16 and low >= _INT16.min and high <= _INT16.max:
            # Sums wrap round in 16 bits, so they are right whenever the result fits.
            np.add(
                stored,
                np.int64(intercept).astype(np.int16),
                out=values[k],
                dtype=np.int16,
                casting="unsafe",
            )
        else:
            values = values if values.dtype == np.float32 else _as_float(values, filled=k)
            values[k] = stored * slope + intercept
        if is_ct and min(low, high) < MIN_HU:
            np.maximum(values[k], int(MIN_HU), out=values[k])
        if padded is not None and padded.any():
            measured = np.ones(shape, bool) if measured is None else measured
            measured[k] = ~padded
            np.copyto(values[k], int(AIR_HU) if is_ct else 0, where=padded)
    return values, measured


def _as_float(values: Array, *, filled: int) -> Array:
    wider = np.empty(values.shape, np.float32)
    wider[:filled] = values[:filled]
    return wider


def _plain_planes(file: ImageFile, indices: list[int]) -> Iterator[Array]:
    """Read uncompressed frames from where the header scan found them, without parsing again."""
    offset, length = file.plain_span or (0, 0)
    if file.bits_allocated not in (8, 16, 32) or not 0 < file.bits_stored <= file.bits_allocated:
        raise ValueError(f"it stores {file.bits_stored} of {file.bits_allocated} bits a pixel")
    dtype = np.dtype(f"<{'i' if file.signed else 'u'}{file.bits_allocated // 8}")
    size = file.shape[0] * file.shape[1] * dtype.itemsize
    if not 0 <= length - size * file.frame_count <= size / _PADDED_AT_MOST_ONE_IN + 1:
        raise ValueError(f"it has {length:,} bytes of pixels, not {size * file.frame_count:,}")
    with file.path.open("rb", buffering=0) as stream:
        for index in indices:
            stream.seek(offset + index * size)
            yield np.frombuffer(stream.read(size), dtype).reshape(file.shape)


def _decoded_planes(file: ImageFile, indices: list[int]) -> Iterator[Array]:
    dataset = open_dicom(file.path)
    syntax = dataset.file_meta.TransferSyntaxUID
    _require_decoder(syntax, file)
    if syntax.is_encapsulated and syntax != uid.RLELossless:
        _require_whole_codestreams(dataset, file)
    for index in indices:
        try:
            yield pixel_array(dataset, index=index).reshape(file.shape)
        except RuntimeError as error:
            raise ValueError(f"its pixels ({syntax.name}) could not be decoded") from error


def _require_decoder(syntax: uid.UID, file: ImageFile) -> None:
    try:
        if get_decoder(syntax).is_available:
            return
    except NotImplementedError:
        pass
    raise InputError(
        f"{file.path} is stored as {syntax.name} ({syntax}), which synthct cannot decode. "
        "Export it uncompressed."
    )


def _require_whole_codestreams(dataset: Dataset, file: ImageFile) -> None:
    """JPEG decoders fill in the rest of an image that is cut short."""
    for stream in generate_frames(dataset.PixelData, number_of_frames=file.frame_count):
        if _END_OF_IMAGE not in stream.rstrip(b"\0")[-4:]:
            raise ValueError("its compressed pixels are cut short")
