"""`synthct dose compare`: DVH differences and gamma for doses from any source."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from synthct.core.arguments import checked_arguments
from synthct.core.case import Case
from synthct.core.errors import InputError
from synthct.core.progress import Progress, silent
from synthct.io.case_roles import DOSE_PAIRS
from synthct.io.cases import find_cases
from synthct.io.rt.dose import DoseSource, read_dose
from synthct.io.rt.registration import RegistrationSource
from synthct.io.rt.structures import StructureSource
from synthct.qa.dose.comparison import DoseComparison, compare_doses
from synthct.qa.dose.tolerances import DoseTolerances, dose_tolerances
from synthct.storage.paths import PathLike
from synthct.workflows.dose.cohort import compare_cohort
from synthct.workflows.dose.csv_files import write_tables
from synthct.workflows.dose.report import comparison_page, dose_cohort, dose_row
from synthct.workflows.dose.results import DoseCohortComparison
from synthct.workflows.inputs import optional_registration, optional_structures
from synthct.workflows.outputs import Outputs, Place, ReportChoice


@checked_arguments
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

    Example:
        >>> synthct.dose.compare("RD_ct.dcm", "RD_sct.dcm", structures="RS.dcm").verdict
        'pass'
    """
    inputs = (reference, evaluated, structures, registration, tolerances)
    outputs = Outputs(overwrite=overwrite, inputs=inputs)
    outputs.claim(*(Place(Path(path)) for path in (csv, curves) if path))
    outputs.claim_report(report, anonymous=anonymous)
    limits = dose_tolerances(tolerances, aliases=aliases, local=local)

    def compared(
        before: DoseSource, after: DoseSource, case: Case, report: Path | None
    ) -> DoseComparison:
        return compare_doses(
            read_dose(before),
            read_dose(after),
            structures=optional_structures(case.structures or structures),
            prescription_gy=case.prescription_gy or prescription,
            target=case.target or target,
            tolerances=limits,
            links=optional_registration(case.registration or registration),
            build=partial(DoseComparison, report=report),
        )

    def job(case: Case) -> DoseComparison:
        if not (case.reference and case.evaluated):
            raise InputError(
                f"It has no dose named {'evaluated' if case.reference else 'reference'}."
            )
        found = compared(case.reference, case.evaluated, case, None)
        outputs.add_case(dose_row(case.name, found), partial(comparison_page, found))
        return found.without_images()

    result: DoseComparison | DoseCohortComparison
    with outputs:
        if evaluated is not None:
            result = compared(reference, evaluated, Case(""), outputs.report)
            outputs.write_report(partial(comparison_page, result))
        elif not isinstance(reference, str | os.PathLike):
            raise InputError("Pass two doses, or the path of a list of cases.")
        elif structures is not None or registration is not None:
            raise InputError(
                "A cohort's structures and registrations belong in its list or folders."
            )
        else:
            cases = find_cases(path := Path(reference), roles=DOSE_PAIRS)
            result = compare_cohort(
                cases, job, cohort=path, limits=limits, report=outputs.report, progress=progress
            )
            outputs.write_cohort_report(dose_cohort(result, reference))
        write_tables(result, outputs, csv=csv, curves=curves)
    return result
