"""Organ labels from TotalSegmentator, which is an optional extra."""

import contextlib
import sys
import tempfile
from pathlib import Path
from types import ModuleType

from synthct.core.errors import InputError
from synthct.core.volume import Volume
from synthct.io.images import read_volume, write_image
from synthct.sampling.resample import resample


def require_totalsegmentator() -> ModuleType:
    """Import TotalSegmentator's API, and switch off usage reports in its own settings file."""
    try:
        from totalsegmentator import config, python_api
    except ImportError as error:
        raise InputError(
            "--segment needs TotalSegmentator. Run: pip install 'synthct[segment]'. "
            "Or pass two label images."
        ) from error
    config.setup_totalseg()
    config.set_config_key("send_usage_stats", False)
    api: ModuleType = python_api
    return api


def segment(ct: Volume) -> Volume:
    """Return the labels of the task `total` from the fast 3 mm model, as SynthRAD2025 does."""
    api = require_totalsegmentator()
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        image, labels = Path(folder, "ct.nii"), Path(folder, "labels.nii")
        write_image(ct, image)
        api.totalsegmentator(
            image, labels, task="total", fast=True, ml=True, resampling_order=3, quiet=True
        )
        return resample(read_volume(labels), ct.grid, fill=0, interpolation="nearest")
