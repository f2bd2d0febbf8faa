"""Turn a page into one self-contained HTML file. See `assets/page.html`."""

import base64
import functools
import hashlib
import re
from pathlib import Path

import jinja2

from synthct.core.version import __version__
from synthct.report.blocks import Notes
from synthct.report.page import Page, timestamp
from synthct.report.pictures import still
from synthct.report.redaction import Redactor
from synthct.report.scales import WINDOWS_HU
from synthct.report.viewer import viewer_data
from synthct.report.views import PLANES

_ASSETS = Path(__file__).parent / "assets"
_VIEWER_BYTES = 8_000_000
_NUMBER = re.compile(r"[-+]?[\d,]+(\.\d+)?(%| Gy)?|")


def render(page: Page, *, anonymous: bool) -> str:
    """Return the HTML. Its content security policy allows no request, and only one script."""
    script = _asset("viewer.js")
    most_bytes = _VIEWER_BYTES / max(len(page.views), 1)
    return _template().render(
        page=page,
        sections=[s for s in page.sections if any(map(_has_content, s.blocks))],
        anonymous=anonymous,
        text=Redactor(page.identifying) if anonymous else str,
        viewer_data=functools.partial(viewer_data, most_bytes=most_bytes),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        made=timestamp(),
    )


def _has_content(block: object) -> bool:
    return bool(block.lines if isinstance(block, Notes) else block)


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.tests["figure"] = lambda cell: cell is None or _NUMBER.fullmatch(str(cell))
    constants = {
        "style": _asset("style.css"),
        "version": __version__,
        "planes": PLANES,
        "windows": WINDOWS_HU,
        "still": still,
    }
    return environment.from_string(_asset("page.html"), constants)
