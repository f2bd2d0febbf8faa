"""The folder beside a model that holds its run: checkpoints, logs and cached arrays."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from synthct.core.errors import InputError
from synthct.core.recipe import Recipe
from synthct.learning.checkpoint import CHECKPOINT_NAME, load_checkpoint
from synthct.learning.recipe_book import load_recipe, recipe_as_toml
from synthct.storage.paths import require_work_folder
from synthct.storage.staging import Stage, put_in_place, replacing, writing

_RECIPE_NAME = "recipe.toml"
_RUNS_NAME = "runs"
_LOCK_NAME = ".lock"


@dataclass(frozen=True)
class TrainingFolder:
    """The folder `NAME.training`. It may be deleted once the model is written."""

    path: Path

    @classmethod
    def beside(cls, model: Path) -> TrainingFolder:
        return cls(model.parent / f"{model.resolve().name}.training")

    @property
    def recipe_file(self) -> Path:
        """The recipe of the last run, with its changes."""
        return self.path / _RECIPE_NAME

    @property
    def prepared(self) -> Path:
        """Where raw cases are prepared."""
        return self.path / "prepared"

    @property
    def arrays(self) -> Path:
        """The cache of the trainer's pairs."""
        return self.path / "arrays"

    def run_folder(self, name: str) -> Path:
        """Return where one model's checkpoint and logs go."""
        return self.path / _RUNS_NAME / name.rpartition(".")[0]

    def require_usable(self, *, resume: bool, overwrite: bool) -> None:
        """Refuse to overwrite a run by accident, or to resume a damaged or missing one."""
        if not self.recipe_file.exists():
            require_work_folder(self.path, names=[_LOCK_NAME])
        checkpoints = list((self.path / _RUNS_NAME).rglob(CHECKPOINT_NAME))
        if resume and not self.recipe_file.exists():
            raise InputError(f"There is no run to resume in {self.path}. Leave out --resume.")
        if resume:
            for checkpoint in checkpoints:
                load_checkpoint(checkpoint.parent)
        elif checkpoints and not overwrite:
            raise InputError(
                f"{self.path} holds an earlier run. Pass --resume to continue it, or --overwrite "
                "to start again."
            )

    def require_continued_by(self, names: Iterable[str]) -> None:
        """Refuse to resume if the planned models do not include all those that were started."""
        runs = {path.parent for path in (self.path / _RUNS_NAME).glob(f"*/{CHECKPOINT_NAME}")}
        if dropped := sorted(run.name for run in runs - set(map(self.run_folder, names))):
            raise InputError(
                f"The run in {self.path} trains {', '.join(dropped)}, and this command does not. "
                "Resume it with the same cases, --per-region and --folds as before."
            )

    @contextlib.contextmanager
    def claimed(self, recipes: Mapping[str, Recipe], *, resume: bool) -> Iterator[None]:
        """Lock the folder and, unless resuming, delete the checkpoints and logs of the last run."""
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock = FileLock(self.path / _LOCK_NAME).acquire(blocking=False)
            except Timeout as error:
                raise InputError(
                    f"Another run is using {self.path}. Wait for it, or choose another name."
                ) from error
        with lock:
            if not resume:
                with Stage(self.path / _RUNS_NAME).claimed() as runs:
                    put_in_place([runs])  # With nothing staged, this removes them in one step.
            # A resumed run may get a new limit; any other change is about to be refused.
            settings = recipes["MR"].apart_from_limits()
            if not resume or load_recipe(self.recipe_file).apart_from_limits() == settings:
                with replacing(self.recipe_file) as partial:
                    partial.write_bytes(recipe_as_toml(recipes["MR"], recipes["CBCT"]).encode())
            yield
