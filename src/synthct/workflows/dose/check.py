"""`synthct dose check`: what a synthetic CT does to a plan."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import get_args

from synthct.core.errors import InputError
from synthct.core.progress import Progress, silent
from synthct.core.results import to_json
from synthct.dosimetry.calculation import DEFAULT_SETTINGS, DoseSettings
from synthct.dosimetry.density import Bulk, CurveSource, load_density_curve
from synthct.dosimetry.machines import GENERIC_BEAM_MODEL, MachineSource
from synthct.io.case_outputs import CaseOutputs
from synthct.io.cases import find_cases, is_cohort
from synthct.io.images import ImageSource
from synthct.io.rt.dose import write_dose
from synthct.io.rt.dose_cases import DoseCase, with_goals
from synthct.io.rt.plan import PlanSource
from synthct.io.rt.registration import RegistrationSource
from synthct.io.rt.structures import StructureSource
from synthct.qa.dose.tolerances import DoseTolerances, dose_tolerances
from synthct.storage.paths import PathLike, require_apart_from_cohort, require_no_input_in
from synthct.storage.safe_write import output_folder, require_free_folder, together, write_text
from synthct.workflows.dose.check_case import CheckOptions, DoseCheck, check_case
from synthct.workflows.dose.cohort import DoseCohortComparison, compare_cohort
from synthct.workflows.dose.csv_files import write_tables
from synthct.workflows.dose.report import check_page, check_row, dose_cohort
from synthct.workflows.inputs import outputs_in, require_not_swapped
from synthct.workflows.outputs import REPORT_NAME, ReportChoice, Reporter

_RESULT_NAMES = (
    "result.json",
    "structures.csv",
    "dvh.csv",
    "reference_dose.*",
    "evaluated_dose.*",
    REPORT_NAME,
)


def check(
    ct: ImageSource | None,
    sct: ImageSource | None = None,
    plan: PlanSource | None = None,
    *,
    structures: StructureSource | None = None,
    arc: str | None = None,
    machine: MachineSource | None = None,
    density_curve: CurveSource | None = None,
    registration: RegistrationSource | None = None,
    isocentre_mm: Sequence[float] | None = None,
    bulk: Bulk = "tissues",
    prescription: float | None = None,
    target: str | None = None,
    aliases: Mapping[str, Sequence[str]] | None = None,
    tolerances: PathLike | DoseTolerances | None = None,
    local: bool = False,
    settings: DoseSettings = DEFAULT_SETTINGS,
    output: PathLike | None = None,
    report: ReportChoice = True,
    anonymous: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> DoseCheck | DoseCohortComparison:
    """Calculate a plan on a CT and a synthetic CT with shared random streams, and compare.

    See `calculate` and `compare` for the arguments that they share with it.

    Args:
        ct: None compares the synthetic CT with a bulk-density copy of itself. Or a list or
            folder of cases; each of the result's cases is then a `DoseCheck`.
        sct: For a cohort whose cases name none, a folder with one per case, as `predict` writes.
        arc: Without a plan, the structure to aim a conformal arc at. Both doses are scaled so
            that its mean on the reference is the prescription, by default 2 Gy.
        registration: The treatment's rigid REG, where the images or the plan differ in frame.
        bulk: With no CT: a density for each of five classes of tissue, or water throughout.
        output: A folder for the result, its tables and, for one case, both doses.
        report: An HTML file to write, in place of the one in `output`; False for none.
        anonymous: Leave patients, case names and files out of the report.
    """
    require_not_swapped(cases=ct, scts=sct)
    if arc is not None and isocentre_mm is not None:
        raise InputError("An arc is centred on its structure. Leave out --isocentre.")
    if bulk not in get_args(Bulk):
        raise InputError(f"'{bulk}' is no kind of bulk density. Choose tissues or water.")
    if prescription is not None and not 0 < prescription < math.inf:
        raise InputError(f"The prescription must be above 0 Gy, not {prescription}.")
    if output is not None:
        inputs = (ct, sct, plan, structures, registration, machine, density_curve, tolerances)
        require_no_input_in(Path(output), inputs)
        require_free_folder(Path(output), overwrite=overwrite, ours=_RESULT_NAMES)
    reporter = Reporter.of(report, output, inside=True, anonymous=anonymous, overwrite=overwrite)
    options = CheckOptions(
        arc=arc,
        machine=machine,
        curve=load_density_curve(density_curve),
        isocentre_mm=isocentre_mm,
        bulk=bulk,
        prescription_gy=prescription,
        target=target or arc,
        limits=dose_tolerances(tolerances, aliases=aliases, local=local),
        settings=settings,
    )
    result: DoseCheck | DoseCohortComparison
    bare = plan is None and structures is None  # One case needs either.
    if isinstance(ct, str | os.PathLike) and (sct is None or (bare and is_cohort(Path(ct)))):
        if any(given is not None for given in (plan, structures, registration, isocentre_mm)):
            raise InputError(
                "A cohort's plans, structures and registrations belong in its list or folders, "
                "and it has no one isocentre. For one case, pass its images."
            )
        cases = find_cases(Path(ct))
        if output is not None:
            require_apart_from_cohort(Path(output), Path(ct), cases)
        scts = None if sct is None else outputs_in(sct, "sCT")
        result = compare_cohort(
            with_goals(cases, Path(ct)),
            partial(_check_listed, scts=scts, options=options, reporter=reporter),
            cohort=Path(ct),
            limits=options.limits,
            progress=progress,
        )
    elif sct is None:
        raise InputError("Pass a synthetic CT, or the path of a list of cases.")
    else:
        result = check_case(
            ct, sct, plan, structures, registration, options=options, progress=progress
        )
    result = replace(result, report=reporter.path)
    with together():
        if output is not None:
            reporter.withdraw()
            _write(result, Path(output), overwrite=overwrite)
        if isinstance(result, DoseCheck):
            reporter.write(partial(check_page, result))
        else:
            engine = {**dict(settings), "arc": arc, "bulk": bulk, "density_curve": options.curve}
            reporter.write_cohort(dose_cohort(result, ct, engine=engine))
    return result


def _check_listed(
    entry: DoseCase, *, scts: CaseOutputs | None, options: CheckOptions, reporter: Reporter
) -> DoseCheck:
    case = entry.case
    sct = scts.of(case.name) if scts else case.sct
    if sct is None:
        raise InputError("It has no sct. Add one to its folder or row, or pass a folder of sCTs.")
    if case.plan is None and options.arc is None:
        raise InputError("It has no plan. Add one to its folder or row, or pass --arc STRUCTURE.")
    plan = case.plan if options.arc is None else None
    own = replace(
        options,
        prescription_gy=entry.prescription_gy or options.prescription_gy,
        target=entry.target or options.target,
    )
    found = check_case(
        case.ct, sct, plan, case.structures, case.registration, options=own, progress=silent
    )
    reporter.add_case(check_row(case.name, found), partial(check_page, found))
    return replace(found, images=None, doses=None, scans=None)


def _write(result: DoseCheck | DoseCohortComparison, folder: Path, *, overwrite: bool) -> None:
    doses = result.doses if isinstance(result, DoseCheck) else None
    with output_folder(folder, overwrite=overwrite, ours=_RESULT_NAMES) as new:
        write_text(new / "result.json", to_json(result), overwrite=False)
        write_tables(
            result,
            csv=new / "structures.csv",
            curves=new / "dvh.csv",
            overwrite=False,
            beam_model=GENERIC_BEAM_MODEL,
        )
        for role, dose in zip(("reference", "evaluated"), doses or (), strict=False):
            path = new / f"{role}_dose{'.dcm' if dose.identity else '.nii.gz'}"
            write_dose(dose, path, overwrite=False, comment=GENERIC_BEAM_MODEL)
