"""The learning curve of a run, and its logs."""

import csv
import importlib.util
from collections.abc import Sequence
from pathlib import Path

from synthct.core.card import Scores
from synthct.core.errors import InputError
from synthct.core.settings import Settings
from synthct.storage.staging import replacing


class CurvePoint(Settings):
    """The state of a run at one step.

    Attributes:
        loss: The synthesis network's mean training loss since the previous point.
        data_share: The share of the time so far that was spent waiting for samples.
    """

    step: int
    minutes: float
    loss: float
    data_share: float
    validation: Scores | None = None

    def figures(self) -> dict[str, float]:
        """Return the point's values and validation scores by name, without those that are None."""
        scores = self.validation.model_dump(exclude={"cases"}) if self.validation else {}
        figures = {**self.model_dump(exclude={"validation"}), **scores}
        return {name: value for name, value in figures.items() if value is not None}


def require_tensorboard() -> None:
    """Refuse TensorBoard logs if their writer is not installed."""
    if not importlib.util.find_spec("tensorboard"):
        raise InputError("--tensorboard needs the `tensorboard` extra of synthct. Install it.")


def write_logs(folder: Path, curve: Sequence[CurvePoint], *, tensorboard: bool) -> None:
    """Rewrite `log.csv`, and add the newest point to the TensorBoard log."""
    columns = ["step", "minutes", "loss", "data_share", "mae", "rmse", "bone_mae"]
    log = folder / "log.csv"
    with replacing(log) as path, path.open("w", encoding="utf-8", newline="") as file:
        table = csv.DictWriter(file, columns)
        table.writeheader()
        table.writerows(point.figures() for point in curve)
    if tensorboard:
        from torch.utils.tensorboard import SummaryWriter

        with SummaryWriter(str(folder / "tensorboard")) as writer:
            for name, value in curve[-1].figures().items():
                writer.add_scalar(name, value, curve[-1].step)
