"""Decode compressed pixels in a process of its own.

On a damaged image GDCM may abort, or fill in the missing pixels and report it only on stderr. The
parent process turns both into an error that names the file.
"""

import contextlib
import itertools
import os
import pickle
import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, cast

from pydicom import uid
from pydicom.encaps import generate_frames
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import pixel_array

from synthct.core.errors import InputError
from synthct.core.volume import Array
from synthct.io.dicom.files import open_dicom, refusing_damage
from synthct.io.dicom.frames import Frame, ImageFile

_END_OF_IMAGE = b"\xff\xd9"
# Valid files from some scanners have a few spare bytes before the end marker.
_FILLED_IN = re.compile(rb"Corrupt JPEG data: (?!\d extraneous)|Premature end")


def decoded_planes(frames: Sequence[Frame]) -> Iterator[Array]:
    """Yield the stored values of frames in any transfer syntax."""
    command = [sys.executable, "-P", "-m", __name__]
    same_modules = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=same_modules) as worker:
        try:
            with cast(IO[bytes], worker.stdin) as requests:
                pickle.dump(list(frames), requests)
            for frame in frames:
                try:
                    reply = pickle.load(cast(IO[bytes], worker.stdout))
                except (EOFError, pickle.UnpicklingError):
                    reply = InputError(
                        f"{frame.file.path} stopped the decoder, so its compressed pixels are "
                        "probably damaged. Export it again, uncompressed."
                    )
                if isinstance(reply, InputError):
                    raise reply
                yield reply
        finally:
            worker.kill()


def _serve() -> None:
    frames: list[Frame] = pickle.load(sys.stdin.buffer)
    with os.fdopen(os.dup(1), "wb") as replies, tempfile.TemporaryFile(buffering=0) as log:
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
        try:
            for file, run in itertools.groupby(frames, lambda frame: frame.file):
                with refusing_damage(file.path):
                    for plane in _decode(file, [frame.index for frame in run], log):
                        pickle.dump(plane, replies)
                        replies.flush()
        except InputError as error:
            pickle.dump(error, replies)


def _decode(file: ImageFile, indices: list[int], log: IO[bytes]) -> Iterator[Array]:
    dataset = open_dicom(file.path)
    syntax = dataset.file_meta.TransferSyntaxUID
    _require_decoder(syntax, file.path)
    if syntax.is_encapsulated and syntax != uid.RLELossless:
        for stream in generate_frames(dataset.PixelData, number_of_frames=file.frame_count):
            _require_intact_stream(stream, *file.shape)
    for index in indices:
        start = log.tell()
        try:
            plane = pixel_array(dataset, index=index).reshape(file.shape)
        except RuntimeError as error:
            raise ValueError(f"its pixels ({syntax.name}) could not be decoded") from error
        log.seek(start)
        if _FILLED_IN.search(log.read()):
            raise ValueError("its compressed pixels are corrupt")
        yield plane


def _require_intact_stream(stream: bytes, rows: int, columns: int) -> None:
    """Refuse a stream whose end the decoder would fill in, or whose size it would misallocate."""
    if _END_OF_IMAGE not in stream.rstrip(b"\0")[-4:]:
        raise ValueError("its compressed pixels are cut short")
    jpeg = rb"\xff[\xc0-\xc3\xf7].{3}" + re.escape(struct.pack(">HH", rows, columns))
    jpeg_2000 = rb"\xff\x51.{4}" + re.escape(struct.pack(">II", columns, rows))
    if not re.search(jpeg + b"|" + jpeg_2000, stream, re.DOTALL):
        raise ValueError(f"its compressed pixels are not {rows} x {columns}, as its header says")


def _require_decoder(syntax: uid.UID, path: Path) -> None:
    with contextlib.suppress(NotImplementedError):
        if get_decoder(syntax).is_available:
            return
    raise InputError(
        f"{path} is stored as {syntax.name} ({syntax}), which synthct cannot decode. "
        "Export it uncompressed."
    )


if __name__ == "__main__":
    _serve()
