"""Reports as Chromium shows them."""

import re

import numpy as np
import pytest
from scipy import ndimage
from support import dicom_maker
from support.browser import chromium

import synthct
from synthct.core.provenance import Provenance
from synthct.core.structures import StructureSet
from synthct.core.verdict import Check
from synthct.imaging.phantom import pelvis_phantom
from synthct.report.files import write_page
from synthct.workflows.predict.report import prediction_page
from synthct.workflows.predict.results import Prediction

pytestmark = pytest.mark.slow

PHANTOM = pelvis_phantom(spacing_mm=(4, 4, 4))
MARKUP = '</script><img src=x onerror=alert(1)>{{ 7*7 }}"'
# The sign of x along a row and of y down a column, as scanners write each position.
POSITIONS = {"HFS": (1, 1), "FFS": (-1, 1), "HFP": (-1, -1), "FFP": (1, -1)}


@pytest.fixture(scope="module")
def browser(program, tmp_path_factory):
    with chromium(program("chromium"), tmp_path_factory.mktemp("profile")) as tab:
        yield tab


def scanned(volume, position, folder, **attributes):
    """Write and read a series with pydicom's geometry alone."""
    x, y = POSITIONS[position]
    first_mm = volume.grid.origin_mm * (x, y, 1)  # The phantom is centred on 0.
    datasets = dicom_maker.slices(
        volume.array[:, ::y, ::x].astype("i2"),
        cosines=(x, 0, 0, 0, y, 0),
        positions=first_mm + np.outer(range(len(volume.array)), (0, 0, 4)),
        PixelSpacing=[4, 4],
        PatientPosition=position,
        **attributes,
    )
    return synthct.read_scan(dicom_maker.save(datasets, folder))


def report(folder, position="HFS", *, name="Doe^Jane", structure="Femur"):
    scan = scanned(PHANTOM.t1, position, folder / "mr", modality="MR", PatientName=name)
    sct = scanned(PHANTOM.ct, position, folder / "ct").volume
    femur = PHANTOM.structures["FemoralHead_L"]
    femur = synthct.Volume(femur.array, femur.grid.moved(np.eye(4), frame_uid=None))
    checks = [Check("metal", "review", f"{structure} is odd.", tuple(PHANTOM.marker_mm))]
    checks.append(Check("femur", "pass", "Found.", tuple(centre_mm(femur))))
    prediction = Prediction(
        Provenance("test", "review"),
        [name],
        checks=checks,
        sct=sct,
        structures=StructureSet.of({structure: femur}),
    )
    write_page(folder / "report.html", prediction_page(prediction, scan))
    return folder / "report.html"


def centre_mm(mask):
    return mask.grid.points_mm(np.argwhere(mask.array).mean(axis=0))


def choose(browser, name, value):
    browser.run(
        f"(field => {{ field.value = {value!r};"
        "field.dispatchEvent(new Event('input', {bubbles: true})) })"
        f"(document.querySelector('[name={name}]'))"
    )


def readout(browser):
    text = browser.run("document.querySelector('[name=readout]').value")
    return np.array(re.findall(r"-?[\d.]+", text), float)


def letters(browser, plane):
    """Return the letters by the side of the picture on which they are drawn."""
    canvas, found = browser.box(f"{plane} canvas"), {}
    for number in range(1, 5):
        selector = f"{plane} b:nth-of-type({number})"
        box = browser.box(selector)
        sides = {
            "left": box["x"] < canvas["x"],
            "right": box["x"] >= canvas["x"] + canvas["width"],
            "top": box["y"] < canvas["y"],
            "bottom": box["y"] >= canvas["y"] + canvas["height"],
        }
        (side,) = (side for side, is_there in sides.items() if is_there)
        found[side] = browser.run(f"document.querySelector({selector!r}).textContent")
    return [found[side] for side in ("left", "right", "top", "bottom")]


@pytest.mark.parametrize("position", POSITIONS)
def test_the_left_marker_is_drawn_towards_the_letter_l(browser, tmp_path, position):
    browser.open(report(tmp_path, position))
    choose(browser, "window", "-450,1350")
    x, y, z = PHANTOM.marker_mm
    assert x > 30
    assert y < -20
    assert abs(z) > 4
    expected = [("RLAP", x, y), ("RLSI", x, -z), ("APSI", y, -z)]
    for number, (edges, right_mm, down_mm) in enumerate(expected, 1):
        plane = f".plane:nth-child({number})"
        assert letters(browser, plane) == list(edges)
        picture = browser.screenshot(f"{plane} canvas")
        marker = np.argwhere(picture.min(axis=-1) > 245).mean(axis=0)
        body = np.argwhere(ndimage.binary_opening(picture.min(axis=-1) > 35, iterations=2))
        offset = marker - (body.min(axis=0) + body.max(axis=0)) / 2
        assert np.array_equal(np.sign(offset), np.sign([down_mm, right_mm]))
    assert np.abs(readout(browser)[:3] - PHANTOM.marker_mm).max() <= 2
    assert readout(browser)[-1] > 1300


def test_the_controls_change_what_is_shown(browser, tmp_path):
    browser.open(report(tmp_path))
    pictures = [browser.screenshot("canvas")]
    for name, value in (("window", "-160,240"), ("blend", 0), ("slice", 3)):
        choose(browser, name, value)
        pictures.append(browser.screenshot("canvas"))
        assert np.abs(pictures[-1].astype(int) - pictures[-2]).mean() > 1
    box, before = browser.box("canvas"), readout(browser)
    at = {"x": box["x"] + 0.8 * box["width"], "y": box["y"] + 0.3 * box["height"]}
    for kind in ("mousePressed", "mouseReleased"):
        browser.call("Input.dispatchMouseEvent", type=kind, button="left", buttons=1, **at)
    assert readout(browser)[0] > 80
    assert readout(browser)[1] < -30
    browser.run(
        "document.querySelector('canvas').dispatchEvent(new WheelEvent('wheel', {deltaY: -9}))"
    )
    assert readout(browser)[2] == before[2] + 4


def test_a_finding_s_button_moves_the_cross_into_its_contour(browser, tmp_path):
    browser.open(report(tmp_path))
    browser.run("document.querySelectorAll('[data-where]')[1].click()")
    picture = browser.screenshot("canvas").astype(int)
    red, blue = picture[..., 0], picture[..., 2]
    contour, cross = (np.argwhere(tint > 100).mean(axis=0) for tint in (red - blue, blue - red))
    assert np.abs(readout(browser)[:3] - centre_mm(PHANTOM.structures["FemoralHead_L"])).max() <= 2
    assert np.abs(contour - cross).max() < 4


def test_markup_stays_text_and_nothing_is_fetched(browser, tmp_path):
    path = report(tmp_path, name=MARKUP, structure=MARKUP)
    browser.open(path)
    assert browser.run("document.body.innerText").count(MARKUP) == 6
    assert browser.run("[document.images.length, document.scripts.length]") == [1, 2]
    requested = {event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")}
    assert {url for url in requested if not url.startswith("data:")} == {path.as_uri()}
    assert not browser.seen("Log.entryAdded", "Runtime.exceptionThrown")


def test_it_prints_with_pictures_in_place_of_the_viewer(browser, tmp_path):
    browser.open(report(tmp_path))
    pdf = browser.pdf()
    assert 1 <= len(re.findall(rb"/Type\s*/Page\b", pdf)) <= 2
    assert pdf.count(b"/Subtype /Image") == 1
