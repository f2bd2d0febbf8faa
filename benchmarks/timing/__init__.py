"""The parts of `speed.py`. Each has a `main` that prints Markdown tables."""

import sys

from common import ROOT

sys.path.append(str(ROOT / "tests"))  # For its DICOM files, senders and archives.
