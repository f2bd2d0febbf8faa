"""The files that `predict --uncertainty` and `--origins` write."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from synthct.core.errors import InputError
from synthct.io.images import require_free_image_file, write_image
from synthct.storage.safe_write import remove
from synthct.workflows.predict.scan import Prediction

if TYPE_CHECKING:
    from synthct.learning.store import Model


@dataclass(frozen=True)
class MapFiles:
    """Where to write each map on the sCT's voxels that was asked for."""

    uncertainty: Path | None = None
    origins: Path | None = None

    def require_writable(self, models: Sequence[Model], *, overwrite: bool) -> None:
        """Refuse, before long work, a map that cannot be made or written."""
        if self.uncertainty:
            _require_calibrated(models)
        for path in filter(None, (self.uncertainty, self.origins)):
            require_free_image_file(path, overwrite=overwrite)

    def write(self, result: Prediction, *, force: bool, overwrite: bool) -> None:
        """Write the maps, unless the sCT is withheld; then no older map is left in their place."""
        withheld = result.verdict == "fail" and not force
        for name, path in vars(self).items():
            if path and not withheld:
                write_image(getattr(result, name), path, overwrite=overwrite)
            elif path and overwrite:
                remove(path)


def _require_calibrated(models: Sequence[Model]) -> None:
    if not models:
        raise InputError("There is no uncertainty with a planning CT. Leave out --uncertainty.")
    for model in models:
        if model.card.calibration is None:
            raise InputError(
                f"{model.folder} had no validation cases, so its uncertainty is not calibrated. "
                "Train it on more patients, or leave out --uncertainty."
            )
