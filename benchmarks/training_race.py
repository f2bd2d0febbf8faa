"""Train our networks and the two leaders' on the same pairs, and score them on sts-validation.

    OMP_NUM_THREADS=1 python benchmarks/training_race.py [NAME...] [--minutes 20]

Run it again to go on after an interruption; a finished run is only scored.
"""

from pathlib import Path
from typing import Literal

import cyclopts
import peer_methods
from accuracy import HEADER, row
from common import ROOT, WORK, machine, public_data

import synthct
from synthct.learning import trainer

FOLDER = WORK / "race"
Name = Literal["patch-flow", "patch-flow-large", "impact-synth", "nnsyn"]


def main(*names: Name, minutes: float = 20, score: bool = True):
    """Print a row for each network.

    Args:
        names: By default all, and patch-flow also for a quarter of the time.
        score: Without, only train.
    """
    runs = [(name, minutes) for name in names or Name.__args__]
    if not names:
        runs.insert(0, ("patch-flow", minutes / 4))
    peer_methods.register()
    # Neither validation nor saving 100 million weights may eat into a network's time.
    trainer.CHECKPOINT_SECONDS = 300
    prepared = FOLDER / "prepared"
    if not prepared.exists():
        no_validation = {"preparation.validation_share": 0}
        synthct.prepare(public_data("ibsi-sts"), prepared, changes=no_validation, report=False)
    print(machine(), HEADER, sep="\n")
    for name, limit in runs:
        folder = FOLDER / f"{name}-{limit:g}"
        (model,) = synthct.train(
            prepared,
            folder,
            recipe=name if name == "patch-flow" else ROOT / "benchmarks/recipes" / f"{name}.toml",
            minutes=limit,
            changes={"training.validations": 1},
            resume=Path(f"{folder}.training").exists(),
            report=False,
        ).models
        if score:
            label = f"{name}, {limit:g} minutes, {model.effort.steps} steps"
            print(row(label, synthct.load_models(model.folder)), flush=True)


if __name__ == "__main__":
    cyclopts.run(main)
