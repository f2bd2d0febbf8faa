"""`synthct dose compare`: DVH differences and gamma for doses from any source."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from synthct.core.errors import InputError
from synthct.core.progress import Progress, silent
from synthct.io.rt.dose import DoseSource, read_dose
from synthct.io.rt.dose_cases import DoseCase, find_dose_cases
from synthct.io.rt.registration import RegistrationSource, read_registration
from synthct.io.rt.structures import StructureSource, read_structures
from synthct.qa.dose.comparison import DoseComparison, compare_doses
from synthct.qa.dose.tolerances import DoseTolerances, dose_tolerances
from synthct.storage.paths import PathLike, require_no_input_in
from synthct.storage.safe_write import require_free_file, together
from synthct.workflows.dose.cohort import DoseCohortComparison, compare_cohort
from synthct.workflows.dose.csv_files import write_tables
from synthct.workflows.dose.report import comparison_page, dose_cohort, dose_row
from synthct.workflows.outputs import ReportChoice, Reporter


def compare(
    reference: DoseSource,
    evaluated: DoseSource | None = None,
    *,
    structures: StructureSource | None = None,
    prescription: float | None = None,
    target: str | None = None,
    aliases: Mapping[str, Sequence[str]] | None = None,
    tolerances: PathLike | DoseTolerances | None = None,
    local: bool = False,
    registration: RegistrationSource | None = None,
    csv: PathLike | None = None,
    curves: PathLike | None = None,
    report: ReportChoice = True,
    anonymous: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> DoseComparison | DoseCohortComparison:
    """Compare two doses, or each pair in a cohort.

    Args:
        reference: The dose on the real CT; or, without `evaluated`, a list or folder of cases.
        evaluated: The dose on the synthetic CT.
        structures: An RTSTRUCT, or masks.
        prescription: In Gy. In a cohort it serves the cases that list none, as `target` does.
        target: The structure to judge; by default every PTV.
        aliases: For each preferred structure name, the other names that it goes by.
        tolerances: A TOML file of limits, in place of the defaults.
        local: Take gamma's dose criterion as a share of the local dose.
        registration: A rigid REG, where the doses or structures are in different frames.
        csv: Where to write a row per structure.
        curves: Where to write the DVH curves, as CSV.
        report: An HTML file to write.
        anonymous: Leave patients, case names and files out of the report.
    """
    inputs = (reference, evaluated, structures, registration, tolerances)
    _require_free_tables(csv, curves, inputs, overwrite=overwrite)
    reporter = Reporter.of(report, anonymous=anonymous, overwrite=overwrite)
    limits = dose_tolerances(tolerances, aliases=aliases, local=local)

    result: DoseComparison | DoseCohortComparison
    if evaluated is not None:
        result = _compare_case(
            reference, evaluated, structures, registration, prescription, target, limits
        )
    elif not isinstance(reference, str | os.PathLike):
        raise InputError("Pass two doses, or the path of a list of cases.")
    elif structures is not None or registration is not None:
        raise InputError("A cohort's structures and registrations belong in its list or folders.")
    else:
        result = _compare_cohort(Path(reference), prescription, target, limits, reporter, progress)
    with together():
        write_tables(result, csv=csv, curves=curves, overwrite=overwrite)
        if isinstance(result, DoseComparison):
            reporter.write(partial(comparison_page, result))
        else:
            reporter.write_cohort(dose_cohort(result, reference))
    return replace(result, report=reporter.path)


def _require_free_tables(
    csv: PathLike | None, curves: PathLike | None, inputs: Sequence[object], *, overwrite: bool
) -> None:
    paths = [Path(path) for path in (csv, curves) if path is not None]
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("--csv and --curves name the same file. Give each its own.")
    for path in paths:
        require_no_input_in(path, inputs)
        require_free_file(path, overwrite=overwrite)


def _compare_case(
    reference: DoseSource,
    evaluated: DoseSource,
    structures: StructureSource | None,
    registration: RegistrationSource | None,
    prescription_gy: float | None,
    target: str | None,
    limits: DoseTolerances,
) -> DoseComparison:
    return compare_doses(
        read_dose(reference),
        read_dose(evaluated),
        structures=None if structures is None else read_structures(structures),
        prescription_gy=prescription_gy,
        target=target,
        tolerances=limits,
        links=None if registration is None else read_registration(registration),
    )


def _compare_cohort(
    path: Path,
    prescription_gy: float | None,
    target: str | None,
    limits: DoseTolerances,
    reporter: Reporter,
    progress: Progress,
) -> DoseCohortComparison:
    def job(entry: DoseCase) -> DoseComparison:
        found = _compare_case(
            entry.files["reference"],
            entry.files["evaluated"],
            entry.files.get("structures"),
            entry.files.get("registration"),
            entry.prescription_gy or prescription_gy,
            entry.target or target,
            limits,
        )
        reporter.add_case(dose_row(entry.case.name, found), partial(comparison_page, found))
        return replace(found, images=None)

    return compare_cohort(find_dose_cases(path), job, cohort=path, limits=limits, progress=progress)
