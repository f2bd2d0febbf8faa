"""Provenance as one line of text, the form in which every image format stores it."""

import json
from typing import get_args

from synthct.core.provenance import Provenance
from synthct.core.results import plain
from synthct.core.verdict import Verdict

PROVENANCE_KEY = "synthct_provenance"
UNKNOWN_PROVENANCE = Provenance(method="unknown", verdict="review", version="unknown")


def provenance_text(provenance: Provenance) -> str:
    """Return ASCII JSON without line breaks."""
    return json.dumps(plain(provenance))


def parse_provenance(text: str) -> Provenance:
    """Read the JSON at the start of `text`. If it is damaged, the image is still an sCT."""
    try:
        values, _ = json.JSONDecoder().raw_decode(text.strip())
        found = Provenance(**values | {"model_checksums": tuple(values["model_checksums"])})
    except (ValueError, KeyError, TypeError):
        return UNKNOWN_PROVENANCE
    return found if found.verdict in get_args(Verdict) else UNKNOWN_PROVENANCE


def provenance_after_key(text: str) -> Provenance | None:
    """Find a provenance in a free-text comment, where it follows its key and a space."""
    _, key, rest = text.partition(PROVENANCE_KEY)
    return parse_provenance(rest) if key else None
