"""The reports of the `synthct dose` commands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from synthct.core.scan import Scan
from synthct.core.structures import Structure
from synthct.core.verdict import reasons
from synthct.core.volume import Volume
from synthct.dosimetry.machines import GENERIC_BEAM_MODEL
from synthct.qa.dose.comparison import DoseComparison
from synthct.qa.dose.validity import noise_check
from synthct.recalculation.calculation import Calculation
from synthct.report.blocks import Banner, Checks, Facts, Notes, Section, not_checked, number
from synthct.report.charts import COLOUR_COUNT, Chart, Series, colour_of
from synthct.report.cohort import CaseRow, Cohort
from synthct.report.page import Page, patient_facts
from synthct.report.scales import GAMMA, HOUNSFIELD, Scale, difference_scale, dose_scale
from synthct.report.scans import (
    provenance_labels,
    provenance_section,
    provenance_warnings,
)
from synthct.report.views import Layer, Views
from synthct.sampling.rasterise import coverage
from synthct.sampling.resample import resample
from synthct.workflows.batch import failure_reasons
from synthct.workflows.dose.results import CalculatedDose, DoseCheck, DoseCohortComparison
from synthct.workflows.dose.tables import by_importance, goal_table, structure_table

_LABELS = ("reference", "evaluated")
_DIFFERENCE_REACH_PERCENT = 5
_TARGET_DIFFERENCE = "Largest target difference (%)"
_GIVEN_DOSES = "The doses are as given. Any that synthct calculated has a generic beam model."


def calculation_page(result: CalculatedDose, ct: Scan) -> Page:
    """Compose the report of `dose calculate`."""
    dose, calculation = result.dose.volume, result.calculation
    views = Views.of(
        [Layer("CT", ct.volume, HOUNSFIELD)],
        [Layer("Dose", dose, dose_scale(result.maximum_gy))],
        like=ct.grid,
        focus_mm=calculation.isocentre_mm,
        caption=calculation.beam_model,
    )
    remarks = [calculation.beam_model, *provenance_warnings(ct.provenance)]
    remarks.append(noise_check(calculation.noise).message)
    banner = Banner("not checked", f"No verdict: maximum {result.maximum_gy:.2f} Gy", remarks)
    subject = patient_facts(ct.identity, result.dose.identity)
    subject |= {"CT": ct.name, "Plan": calculation.plan, "Dose": result.output}
    sections = [
        Section("Dose to medium, for all fractions", [views]),
        Section("Notes", [Notes(result.notes)]),
        _calculation_section(calculation),
        provenance_section(ct.provenance),
    ]
    return Page("Dose calculation", banner, subject, sections)


def comparison_page(result: DoseComparison) -> Page:
    """Compose the report of `dose compare` for one case."""
    assert result.doses
    assert result.contours
    reference, evaluated = result.doses
    greys = Scale((0, float(reference.volume.array.max())), (0, 200), "Gy")
    images = [
        Layer(f"{label.title()} dose", d.volume, greys)
        for label, d in zip(_LABELS, result.doses, strict=True)
    ]
    views = _views(result, images, [], _GIVEN_DOSES)
    subject = patient_facts(reference.identity, evaluated.identity, result.contours.identity)
    subject |= {"Reference": reference.name, "Evaluated": evaluated.name}
    banner = Banner.of(result.verdict, [*result.reasons, *not_checked(result.checks)])
    sections = _sections(result, views, _LABELS)
    return Page("Dose comparison", banner, subject, sections, (reference.name, evaluated.name))


def check_page(result: DoseCheck) -> Page:
    """Compose the report of `dose check` for one case."""
    assert result.doses
    assert result.contours
    assert result.scans
    reference, evaluated = result.doses
    beam_model, labels = result.calculation.beam_model, result.labels
    named = dict(zip(("CT", "sCT")[-len(result.scans) :], result.scans, strict=True))
    images = [Layer(name, scan.volume, HOUNSFIELD) for name, scan in named.items()]
    wash = dose_scale(float(reference.volume.array.max()))
    doses = [
        Layer(f"Dose, {labels[1]}", evaluated.volume, wash),
        Layer(f"Dose, {labels[0]}", reference.volume, wash, under=0),
    ]
    others = (reference.identity, result.contours.identity)
    subject = patient_facts(*(scan.identity for scan in result.scans), *others)
    subject |= {name: scan.name for name, scan in named.items()} | {"Plan": result.calculation.plan}
    sections = [
        *_sections(result, _views(result, images, doses, beam_model), labels),
        _calculation_section(result.calculation),
        provenance_section(result.provenance),
    ]
    remarks = [*result.reasons, *not_checked(result.checks)]
    remarks += [*provenance_warnings(result.provenance), beam_model]
    return Page("Dose check", Banner.of(result.verdict, remarks), subject, sections)


def dose_row(name: str, result: DoseComparison) -> CaseRow:
    """Return a case's line in its cohort's report."""
    difference = result.target_difference_percent
    figures = {(_TARGET_DIFFERENCE, "+.2f"): difference}
    figures |= {(f"Gamma {name} (%)", ".2f"): rate for name, rate in result.gamma.items()}
    figures["Prescription (Gy)", ".2f"] = result.prescription_gy
    hottest = result.structures.get(result.target or "")
    details = {
        (f"Target {statistic} difference (%)", "+.2f"): found.difference_percent
        for statistic, found in (hottest.statistics.items() if hottest else ())
    }
    labels = {"Prescription is": result.prescription_source}
    return CaseRow(
        name, figures, abs(difference), result.checks, result.notes, labels=labels, details=details
    )


def check_row(name: str, result: DoseCheck) -> CaseRow:
    """Return a case's line, with what it was calculated on."""
    row = dose_row(name, result)
    labels = {**row.labels, "Against": result.labels[0], "Machine": result.calculation.machine}
    labels |= provenance_labels(result.provenance)
    return replace(row, provenance=result.provenance, labels=labels)


def dose_cohort(result: DoseCohortComparison, cases: object, *, engine: object = None) -> Cohort:
    """Compose the report of many cases. With an `engine`, synthct calculated their doses."""
    # The check that lists cases by name says nothing that the table of cases does not.
    checks = [check for check in result.checks if check.name != "cases"]
    not_passed = sum(case.verdict != "pass" for case in result.cases.values())
    remarks = reasons(checks) or [check.message for check in checks]
    if not_passed:
        remarks.append(f"{not_passed} of {result.case_count} cases did not pass.")
    differences = sorted(
        (case.target_difference_percent for case in result.cases.values()),
        key=lambda percent: -np.nan_to_num(abs(percent)),
    )
    limit, count = result.tolerances.target_fail_percent, len(differences)
    series = [
        Series("", (0, count + 1), (at, at), colour_of(0), "dashes") for at in (-limit, limit)
    ]
    series.append(Series("", np.arange(count) + 1, differences, style="dots"))
    chart = Chart("Cases, largest first", _TARGET_DIFFERENCE, series, "Dashed: the limit.")
    settings = {"tolerances": result.tolerances} | ({"engine": engine} if engine else {})
    return Cohort(
        f"Dose {'check' if engine else 'comparison'} of a cohort",
        Banner.of(result.verdict, [*remarks, GENERIC_BEAM_MODEL if engine else _GIVEN_DOSES]),
        {"Cases": cases},
        failure_reasons(result.failures),
        Facts.of(settings),
        [Section("Dose to the targets", [chart])],
        has_scts=bool(engine),
    )


def drawn_structures(result: DoseComparison) -> list[Structure]:
    """Return the targets, then the organs with the highest mean dose, while colours last."""
    assert result.contours
    return list(map(result.contours.named, by_importance(result)[:COLOUR_COUNT]))


def hot_centre_mm(dose: Volume) -> list[float]:
    """Return the hot voxel that lies nearest the middle of all that are hot."""
    hot_mm = dose.grid.points_mm(np.argwhere(dose.array >= 0.85 * dose.array.max()))
    return list(hot_mm[np.linalg.norm(hot_mm - hot_mm.mean(axis=0), axis=1).argmin()])


def _views(
    result: DoseComparison, images: Sequence[Layer], doses: Sequence[Layer], caption: str
) -> Views:
    assert result.doses
    assert result.analysis
    reference, evaluated = result.doses[0].volume, result.analysis.evaluated
    difference = resample(evaluated, reference.grid, fill=None).array - reference.array
    difference *= coverage(evaluated.grid, reference.grid) * (100 / result.prescription_gy)
    criterion = result.tolerances.gamma.criterion
    gamma = result.analysis.map(criterion)
    overlays = [
        *doses,
        Layer(
            "Dose difference",
            reference.with_array(difference),
            difference_scale(_DIFFERENCE_REACH_PERCENT, "% of prescription"),
        ),
        Layer(f"Gamma {criterion}", gamma.with_array(np.nan_to_num(gamma.array)), GAMMA),
    ]
    return Views.of(
        images,
        overlays,
        like=images[0].volume.grid,
        structures=drawn_structures(result),
        focus_mm=hot_centre_mm(reference),
        caption=caption,
    )


def _sections(result: DoseComparison, views: Views, labels: Sequence[str]) -> list[Section]:
    figures = {
        **{f"Gamma {name}": f"{rate:.2f}%" for name, rate in result.gamma.items()},
        "Prescription": f"{result.prescription_gy:.4g} Gy ({result.prescription_source})",
        "SynthRAD dose MAE": number(result.dose_mae, ".5f") or "-",
        "SynthRAD DVH metric": number(result.dvh_metric, ".5f") or "-",
    }
    goals = goal_table(result, labels, views.caption)
    return [
        Section("Dose and checks", [views, Checks(result.checks)]),
        Section("Clinical goals", [goals] if goals.rows else []),
        Section("Gamma and scores", [Facts(figures), Facts.of({"gamma": result.gamma_details})]),
        Section("Dose-volume histograms", _histograms(result, labels, views.caption)),
        Section("Notes", [Notes(result.notes)]),
        Section("Tolerances", [Facts.of(result.tolerances.model_dump(exclude={"range"}))]),
    ]


def _histograms(result: DoseComparison, labels: Sequence[str], caption: str) -> list[object]:
    if not result.structures:
        return []
    both, apart = [], []
    for order, structure in enumerate(drawn_structures(result)):
        name, colour = structure.name, colour_of(order)
        curves = result.structures[name].curves
        both.append(Series(name, curves.dose_gy, curves.reference_percent, colour))
        both.append(Series("", curves.dose_gy, curves.evaluated_percent, colour, "dashes"))
        gap = curves.evaluated_percent - curves.reference_percent
        apart.append(Series("", curves.dose_gy, gap, colour))
    first, second = labels
    return [
        Chart("Dose (Gy)", "Volume (%)", both, f"Solid: {first}. Dashed: {second}."),
        Chart("Dose (Gy)", "Difference in volume (%)", apart, f"The {second} minus the {first}."),
        structure_table(result, labels, caption),
    ]


def _calculation_section(calculation: Calculation) -> Section:
    facts = {key: value for key, value in vars(calculation).items() if key != "plan"}
    return Section("How the dose was calculated", [Facts.of(facts)])
