"""`synthct prepare`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Literal

import synthct
from synthct.cli.options import REPORTING, Changes, Output, Reporting, parse_changes
from synthct.cli.output import (
    exit_status,
    show,
    show_failures,
    show_lines,
    show_table,
)

if TYPE_CHECKING:
    from synthct.workflows.prepare.results import Prepared

_SIMULATIONS_PER_CT = 4


def prepare(
    cases: Path,
    /,
    *,
    output: Output,
    recipe: str = "patch-flow",
    registration: Literal["deformable", "synthrad", "rigid", "none"] | None = None,
    n4: bool = False,
    simulate_cbct: bool = False,
    keep_flagged: bool = False,
    changes: Changes = None,
    test: int | None = None,
    export: bool = False,
    common: Reporting = REPORTING,
) -> int:
    """Pair, check, register, mask and store training cases.

    Other settings or another test set than in an earlier run need --overwrite.

    Args:
        cases: A folder with one folder per patient, or a CSV.
        output: The folder to give to `synthct train`. A second run reuses what is in it.
        recipe: A name or a TOML file; its [preparation] is used.
        registration: In place of the recipe's. synthrad is the challenge's own.
        n4: Correct each MR's bias field, here and when predicting.
        simulate_cbct: Make four CBCTs from each CT, in place of real sources.
        keep_flagged: Learn also from pairs that fail a check.
        changes: Any other recipe setting, as KEY=VALUE.
        test: How many patients nothing may learn from.
        export: Also write each registered CT in its source's frame, and a case list per split.
    """

    named = {
        "preparation.registration": registration,
        "preparation.bias_correction": n4 or None,
        "preparation.simulated_cbcts": _SIMULATIONS_PER_CT if simulate_cbct else None,
        "preparation.keep_flagged": keep_flagged or None,
    }
    given = {"cases": cases, "output": output, "recipe": recipe, "test": test, "export": export}
    result = common.run(synthct.prepare, given | {"changes": parse_changes(changes, **named)})
    show(result, show_prepared, json=common.json)
    show_failures(result.failures)
    return exit_status(result.failures)


def show_prepared(result: Prepared) -> None:
    """Print the cases that were flagged or held back, and the size of each split."""
    rows = [
        (name, case.split, " ".join(case.reasons))
        for name, case in result.cases.items()
        if case.reasons or case.split != "training"
    ]
    if rows:
        show_table(("Case", "Used for", "Flags"), rows)
    counts = ", ".join(f"{count} {split}" for split, count in sorted(result.counts.items()))
    show_lines(*result.notes, f"Pairs in {result.output}: {counts} ({result.reused} reused).")
