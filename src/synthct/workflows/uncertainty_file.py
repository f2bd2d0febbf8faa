"""The file that `predict --uncertainty` writes."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from synthct.core.errors import InputError
from synthct.core.safe_write import remove
from synthct.io.images import require_free_image_file, write_image
from synthct.workflows.predict_scan import Prediction

if TYPE_CHECKING:
    from synthct.learning.store import Model


def require_uncertainty_file(path: Path, *, models: Sequence[Model], overwrite: bool) -> None:
    """Refuse, before long work, a map that cannot be made or written."""
    if not models:
        raise InputError("There is no uncertainty with a planning CT. Leave out --uncertainty.")
    for model in models:
        if model.card.calibration is None:
            raise InputError(
                f"{model.folder} had no validation cases, so its uncertainty is not calibrated. "
                "Train it on more patients, or leave out --uncertainty."
            )
    require_free_image_file(path, overwrite=overwrite)


def write_uncertainty(result: Prediction, path: Path, *, force: bool, overwrite: bool) -> None:
    """Write the map, unless the sCT is withheld; then no older map is left in its place."""
    if (force or result.verdict != "fail") and result.uncertainty:
        write_image(result.uncertainty, path, overwrite=overwrite)
    elif overwrite:
        remove(path)
