"""The report of `synthct dose range`."""

from itertools import pairwise

import numpy as np

from synthct.qa.dose.ranges import BeamRange, worst_first
from synthct.report.blocks import Badge, Banner, Checks, Facts, Notes, Section, Table
from synthct.report.charts import Chart, Series
from synthct.report.page import Page, patient_facts
from synthct.report.scales import HOUNSFIELD
from synthct.report.scans import provenance_section, provenance_warnings
from synthct.report.views import Layer, Views
from synthct.workflows.dose.results import RangeCheck

_MOST_MAPS = 6
_PIXEL_MM, _MOST_PIXELS_ACROSS = 5.0, 30
_COLOURS = ("#1f4fd0", "#6fb7f0", "#9a9a9a", "#f5a531", "#e6194b")


def range_page(result: RangeCheck) -> Page:
    """Compose the report of one case."""
    named = dict(zip(("CT", "sCT"), result.scans, strict=True))
    views = Views.of(
        [Layer(name, scan.volume, HOUNSFIELD) for name, scan in named.items()],
        like=result.scans[0].grid,
        focus_mm=result.checks[0].where_mm,
        caption="The planes cross at the end of the ray whose shift weighs most.",
    )
    subject = patient_facts(*(scan.identity for scan in result.scans))
    subject |= {name: scan.name for name, scan in named.items()} | {"Plan": result.plan}
    shown = worst_first(result.beams)[:_MOST_MAPS]
    maps = [_map(beam, result.tolerances.shift_mm) for beam in result.beams if beam in shown]
    settings = {"tolerances": result.tolerances, "stopping_curve": result.stopping_curve}
    sections = [
        Section("Images and checks", [views, Checks(result.checks)]),
        Section("Beams", [beam_table(result)]),
        Section("Beam's-eye views" + " of the worst beams" * (len(maps) < len(result.beams)), maps),
        Section("Notes", [Notes(result.notes)]),
        Section("Settings", [Facts.of(settings)]),
        provenance_section(result.provenance),
    ]
    remarks = [*result.reasons, *provenance_warnings(result.provenance), result.method]
    return Page("Range check", Banner.of(result.verdict, remarks), subject, sections)


def beam_table(result: RangeCheck) -> Table:
    """List each beam's figures, for the terminal too."""
    beyond = f"Beyond {result.tolerances.shift_mm:g} mm (%)"
    columns = ("Beam", "Rays", "Depth (mm)", "Mean shift (mm)", "95th percentile (mm)", beyond, "")
    rows = [
        (
            *(beam.name, beam.spots, f"{beam.mean_depth_mm:.1f}", f"{beam.mean_shift_mm:+.2f}"),
            *(f"{beam.p95_shift_mm:.2f}", f"{beam.beyond_tolerance_percent:.1f}"),
            Badge(beam.verdict),
        )
        for beam in result.beams
    ]
    return Table(columns, rows, f"Compared: {result.measure}. Positive is deeper on the sCT.")


def _map(beam: BeamRange, limit_mm: float) -> Chart:
    """Show the weighted mean shift of the rays in each square, over all energies."""
    rays = beam.rays
    pixel_mm = max(_PIXEL_MM, np.ptp(rays.view_mm, axis=0).max() / _MOST_PIXELS_ACROSS)
    pixels, index = np.unique(np.round(rays.view_mm / pixel_mm), axis=0, return_inverse=True)
    totals = (np.bincount(index.ravel(), rays.weights * own) for own in (rays.shift_mm, 1))
    edges = np.array([-1, -1 / 3, 1 / 3, 1]) * limit_mm
    classes = np.digitize(np.divide(*totals), edges)
    names = [f"Below {edges[0]:+.2g} mm"]
    names += [f"{low:+.2g} to {high:+.2g}" for low, high in pairwise(edges)]
    names += [f"Above {edges[-1]:+.2g} mm"]
    x, y = pixels.T * pixel_mm
    series = [
        Series(name, x[classes == n], y[classes == n], colour, "dots")
        for n, (name, colour) in enumerate(zip(names, _COLOURS, strict=True))
    ]
    caption = f"{beam.name}: gantry {beam.gantry_deg:g}°, couch {beam.couch_deg:g}°."
    return Chart("X, seen from the source (mm)", "Y, towards the gantry (mm)", series, caption)
