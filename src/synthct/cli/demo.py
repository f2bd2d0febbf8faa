"""`synthct demo`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import synthct
from synthct.cli.options import WRITING, Output, Writing
from synthct.cli.output import show, show_lines

if TYPE_CHECKING:
    from synthct.workflows.demo.command import Demo


def demo(
    *, output: Output = Path("synthct-demo"), steps: int = 700, common: Writing = WRITING
) -> None:
    """Run the whole workflow on generated phantoms, with no data or network.

    Args:
        output: The folder for the phantoms, the model, the sCT, a picture and a report.
        steps: The number of training steps.
    """
    result = common.run(synthct.demo, locals())
    show(result, _show_demo, json=common.json)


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
