"""`synthct demo`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from synthct.cli.output import Json, Output, Overwrite, progress_bars, show, show_lines

if TYPE_CHECKING:
    from synthct.workflows.demo.command import Demo


def demo(
    *,
    output: Output = Path("synthct-demo"),
    steps: int = 700,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Run the whole workflow on generated phantoms, with no data or network.

    Args:
        output: The folder for the phantoms, the model, the sCT, a picture and a report.
        steps: How many steps to train for.
    """
    from synthct.workflows.demo import command as workflow

    with progress_bars() as progress:
        result = workflow.demo(output, steps=steps, overwrite=overwrite, progress=progress)
    show(result, _show_demo, json=json)


def _show_demo(result: Demo) -> None:
    from synthct.cli.dose.calculate import show_calculation
    from synthct.cli.dose.compare import show_comparison
    from synthct.cli.evaluate import show_evaluation
    from synthct.cli.predict import show_prediction

    show_prediction(result.prediction)
    show_evaluation(result.evaluation)
    show_calculation(result.dose.calculation)
    show_comparison(result.dose, labels=result.dose.labels)
    show_lines(f"Model: {result.model}", f"Picture: {result.picture}")
