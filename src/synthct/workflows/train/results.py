"""What `synthct train` returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from synthct.core.card import Effort, Scores
from synthct.core.recipe import Recipe
from synthct.core.results import NOT_IN_JSON
from synthct.learning.history import CurvePoint
from synthct.workflows.prepare.results import Prepared


@dataclass(frozen=True)
class TrainedModel:
    """One model that was written."""

    folder: Path
    validation: Scores | None
    effort: Effort
    curve: Sequence[CurvePoint]


@dataclass(frozen=True)
class Trained:
    """The result of `train`. With `dry_run`, it holds only the recipe and the parameter count.

    Attributes:
        recipe: The complete recipe. With several models, it is that of the first.
        parameters: The number of parameters in the synthesis network.
        prepared: The result of preparing the cases, if they were prepared in this call.
        is_leader: True only in the rank 0 process of distributed training.
    """

    recipe: Recipe
    parameters: int
    models: Sequence[TrainedModel] = ()
    prepared: Prepared | None = None
    notes: Sequence[str] = ()
    is_leader: bool = field(default=True, metadata=NOT_IN_JSON)
    report: Path | None = None
