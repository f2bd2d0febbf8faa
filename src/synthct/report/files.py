"""Write and recognise HTML reports. Each ends with a checksum, which reveals any edit."""

import re
import zlib
from pathlib import Path

from synthct.report.page import Page

REPORT_NAME = "report.html"
_SIGNATURE = b'<meta name="generator" content="synthct '
_CHECKSUM = re.compile(rb"<!-- checksum (\w{8}) -->\n")


def report_beside(output: Path) -> Path:
    """Return the usual place of the report on a file or folder."""
    named = output.resolve() if output.name in ("", "..") else output
    return named.with_name(f"{named.name}.{REPORT_NAME}")


def write_page(path: Path, page: Page, *, anonymous: bool = False) -> None:
    from synthct.report.render import render  # Jinja and Pillow are slow to load.

    # A file name that is not valid text must not prevent the report.
    html = render(page, anonymous=anonymous).encode(errors="backslashreplace")
    path.write_bytes(html + b"<!-- checksum %08x -->\n" % zlib.crc32(html))


def is_report(path: Path) -> bool:
    """Say whether a file is an unedited report. Those of release 0.1.0 have no checksum."""
    content = path.read_bytes() if path.is_file() else b""
    stated = _CHECKSUM.search(content)
    is_intact = not stated or int(stated[1], 16) == zlib.crc32(_CHECKSUM.sub(b"", content))
    return _SIGNATURE in content[:512] and is_intact
