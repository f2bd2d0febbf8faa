"""The CSV files of `synthct dose compare` and `synthct dose check`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from synthct.qa.dose.cohort import headline_figures
from synthct.qa.dose.comparison import DoseComparison
from synthct.storage.paths import PathLike
from synthct.workflows.dose.results import DoseCohortComparison
from synthct.workflows.outputs import Outputs

Row: TypeAlias = dict[str, object]


def write_tables(
    result: DoseComparison | DoseCohortComparison,
    outputs: Outputs,
    *,
    csv: PathLike | None,
    curves: PathLike | None,
    beam_model: str | None = None,
) -> None:
    """Write a row per structure to `csv` and the DVH curves to `curves`, where they are given.

    `beam_model` stands in every row, as rows get copied elsewhere.
    """
    for path, rows in ((csv, _figure_rows), (curves, _curve_rows)):
        if path is None:
            continue
        if isinstance(result, DoseComparison):
            table = list(rows(result))
        else:
            table = [{"case": n, **row} for n, case in result.cases.items() for row in rows(case)]
            table += [{"case": f.case, "error": f.reason} for f in result.failures]
        if beam_model:
            table = [{**row, "beam_model": beam_model} for row in table]
        outputs.write_csv(Path(path), table)


def _figure_rows(result: DoseComparison) -> Iterator[Row]:
    shared: Row = {"verdict": result.verdict, "prescription_gy": result.prescription_gy}
    shared |= {"prescription_source": result.prescription_source, **headline_figures(result)}
    if not result.structures:
        yield dict(shared)
    for name, found in result.structures.items():
        yield {
            "structure": name,
            "is_target": name in result.targets,
            "volume_cm3": found.volume_cm3,
            "share_not_covered": found.share_not_covered,
            **{
                f"{statistic}_{column}": value
                for statistic, difference in found.statistics.items()
                for column, value in vars(difference).items()
            },
            "V95_reference_percent": found.reference_v95_percent,
            "V95_evaluated_percent": found.evaluated_v95_percent,
            **{
                f"{goal.goal} {column}": getattr(goal, column)
                for goal in found.goals
                for column in ("reference", "evaluated")
            },
            **shared,
        }


def _curve_rows(result: DoseComparison) -> Iterator[Row]:
    for name, found in result.structures.items():
        columns = vars(found.curves)
        for values in zip(*(column.round(4).tolist() for column in columns.values()), strict=True):
            yield {"structure": name, **dict(zip(columns, values, strict=True))}
