"""Ways to damage a file. Each takes its bytes and a random generator, and returns other bytes."""

import gzip
import io
import json
import re

import nibabel
import numpy as np
import pydicom
from pydicom.dataelem import RawDataElement
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element

NUMBERS = ("nan", "inf", "-1", "0", "1e-300", "0.5", "2048", "65535", "2147483648", "1e30", "1e308")
WORDS = ("", "x", "é患", "\0", "~x", '"', "9" * 5000, *NUMBERS)
VALUES = (None, True, -1, 0, 10**6, 10**30, 0.5, 1e-300, 1e308, float("nan"), "", "x", "\0", [], {})


def cut(content, random):
    return content[: random.randrange(len(content))]


def flipped(content, random):
    content = bytearray(content)
    for _ in range(random.choice((1, 1, 4))):
        content[random.randrange(len(content))] ^= 1 << random.randrange(8)
    return bytes(content)


def overwritten(content, random):
    """Such as a length that becomes huge, or a block of the disk that was lost."""
    at = random.randrange(len(content))
    new = random.choice((b"\xff" * 4, b"\xf0\xff\xff\x7f", b"\x7f\x7f", bytes(64)))
    return content[:at] + new + content[at + len(new) :]


def _spoilt(words, random):
    """One word changed, lost or doubled; or all changed."""
    at, word = random.randrange(len(words)), random.choice(WORDS).encode()
    before, after = words[:at], words[at + 1 :]
    changed = [*before, word, *after]
    return random.choice((changed, changed, [word] * len(words), before + after, words * 2, []))


def text_line(content, random):
    """Damage a line of a text header or a table."""
    lines = list(re.finditer(rb"(?m)^[ -~]*?[=:,][ -~]+$", content))
    line = random.choice(lines)
    tokens = list(re.finditer(rb"[^ ,()=:]+", line[0]))
    token, word = random.choice(tokens[1:]), random.choice(WORDS).encode()
    one = line[0][: token.start()] + word + line[0][token.end() :]
    every = re.sub(rb"-?\d[\d.]*", lambda _: word, line[0])
    new = random.choice((one, one, every, b"#", line[0] + b" 1", line[0] + b"\n" + line[0]))
    return content[: line.start()] + new + content[line.end() :]


def nifti_field(content, random):
    if content.startswith(b"\x1f\x8b"):
        return gzip.compress(nifti_field(gzip.decompress(content), random))
    header = np.frombuffer(bytearray(content), nibabel.nifti1.header_dtype, 1)
    name = random.choice([n for n in header.dtype.names if header[n].dtype.kind != "S"])
    field = header[name].reshape(-1)
    with np.errstate(all="ignore"):
        number = np.array(float(random.choice(NUMBERS))).astype(field.dtype)
    field[random.choice((random.randrange(len(field)), slice(1, 4), slice(None)))] = number
    return header.tobytes() + content[header.nbytes :]


def _attributes(dataset):
    for tag in list(dataset.keys()):
        yield dataset, dataset.get_item(tag)
        if pydicom.datadict.dictionary_VR(tag) == "SQ":
            for entry in dataset[tag].value:
                yield from _attributes(entry)


def dicom_attribute(content, random):
    """Remove an attribute at any depth, or give it another type or other values."""
    dataset = pydicom.dcmread(io.BytesIO(content))
    owner, element = random.choice([*_attributes(dataset)])
    tag, kind = element.tag, pydicom.datadict.dictionary_VR(element.tag)[:2]
    if random.random() < 0.15:
        del owner[tag]
    elif kind == "SQ" and random.random() < 0.7:
        entries = list(owner[tag].value)
        owner[tag].value = random.choice(([], entries[1:], entries * 2, [pydicom.Dataset()]))
    else:
        if kind in ("US", "FD", "FL"):
            number = random.choice((0, 1, 3, 12, 32, 2048, 65535))
            value = number.to_bytes(2, "little") * random.choice((0, 1, 1, 1, 2))
        else:
            stated = element.value if isinstance(element.value, bytes) else b""
            value = b"\\".join(_spoilt(stated.split(b"\\")[:12], random))[:60_000]
        kind = random.choice((kind,) * 12 + ("UN", "SQ", "FD"))
        value += b" " * (len(value) % 2)
        owner[tag] = RawDataElement(tag, kind, len(value), value, 0, *dataset.original_encoding)
    written = DicomBytesIO()  # `save_as` would trip over the damage.
    written.is_implicit_VR, written.is_little_endian = dataset.original_encoding
    for tag in sorted(dataset.keys()):
        write_data_element(written, dataset.get_item(tag, keep_deferred=True))
    return content[: 144 + dataset.file_meta.FileMetaInformationGroupLength] + written.getvalue()


def compressed_header(content, random):
    """Damage the first bytes of compressed pixels, which give their size and their tables."""
    start = content.rindex(b"\xfe\xff\x00\xe0") + 4
    damaged = random.choice((flipped, overwritten))(content[start : start + 64], random)
    return content[:start] + damaged[:64] + content[start + 64 :]


def _places(values):
    for key in list(values) if isinstance(values, dict) else range(len(values)):
        yield values, key
        if isinstance(values[key], dict | list):
            yield from _places(values[key])


def _change_one(values, random):
    owner, key = random.choice([*_places(values)])
    if random.random() < 0.2:
        del owner[key]
    else:
        owner[key] = random.choice(VALUES)
    return values


def json_value(content, random):
    return json.dumps(_change_one(json.loads(content), random)).encode()


def npz_array(content, random):
    arrays = dict(np.load(io.BytesIO(content)))
    name = random.choice(list(arrays))
    old = arrays.pop(name)
    others = [old[:-1], old[0], old.ravel(), np.full(old.shape, np.nan)]
    written = io.BytesIO()
    np.savez(written, **arrays, **{random.choice((name, name, "other")): random.choice(others)})
    return written.getvalue()
