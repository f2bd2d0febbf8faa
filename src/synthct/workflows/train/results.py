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
    """What `train` made, or with `dry_run` would make.

    Attributes:
        recipe: In full; with several models, the first one's.
        parameters: Of the synthesis network.
        prepared: What became of the cases, if they were prepared in this call.
        is_leader: False in all but one process of a cluster.
    """

    recipe: Recipe
    parameters: int
    models: Sequence[TrainedModel] = ()
    prepared: Prepared | None = None
    notes: Sequence[str] = ()
    is_leader: bool = field(default=True, metadata=NOT_IN_JSON)
    report: Path | None = None
