import math

import numpy as np
import pytest
from support.rt_plans import jaws, plan_of

from synthct.core.errors import InputError
from synthct.core.plan import Block, Collimator, Wedge
from synthct.dosimetry.delivery import Delivery
from synthct.dosimetry.machines import load_machine

LEFT, BACK, HEAD = np.eye(3)
IDEAL = load_machine("linac")[1].changed(penumbra_sigma_mm=0, leaf_transmission=0)
ROOT_HALF = math.sqrt(0.5)


def photons_of(plan, machine=IDEAL, count=20_000):
    (photons,) = Delivery(plan, machine, np.eye(4))(count, np.random.default_rng(0))
    return photons


def aims_mm(photons):
    """Where the rays cross the plane through the origin that faces the source."""
    start, direction = photons.position_mm, photons.direction
    distance = (start**2).sum(axis=1) / -(start * direction).sum(axis=1)
    return start + distance[:, None] * direction


def spot(points=2):
    return jaws("X", 29, 31, points), jaws("Y", 9, 11, points)


@pytest.mark.parametrize(
    ("position", "gantry", "collimator", "couch", "source", "x_axis", "y_axis"),
    [
        ("HFS", 0, 0, 0, -BACK, LEFT, HEAD),
        ("HFS", 90, 0, 0, LEFT, BACK, HEAD),
        ("HFS", 0, 90, 0, -BACK, HEAD, -LEFT),
        ("HFS", 90, 0, 270, HEAD, BACK, -LEFT),
        ("HFS", 90, 0, 45, ROOT_HALF * (LEFT - HEAD), BACK, ROOT_HALF * (LEFT + HEAD)),
        ("HFP", 0, 0, 0, BACK, -LEFT, HEAD),
        ("FFS", 90, 0, 0, -LEFT, BACK, -HEAD),
        ("FFP", 90, 0, 0, LEFT, -BACK, -HEAD),
    ],
)
def test_angles_and_positions_follow_iec(
    position, gantry, collimator, couch, source, x_axis, y_axis
):
    angles = {"gantry": gantry, "collimator": collimator, "couch": couch}
    photons = photons_of(plan_of(*spot(), patient_position=position, **angles), count=500)
    assert photons.position_mm.mean(axis=0) == pytest.approx(1000 * source, abs=0.01)
    assert aims_mm(photons).mean(axis=0) == pytest.approx(30 * x_axis + 10 * y_axis, abs=0.15)


@pytest.mark.parametrize(
    ("position", "couch", "along"), [("HFS", 0, HEAD), ("FFP", 0, -HEAD), ("HFS", 90, LEFT)]
)
def test_the_field_is_fixed_in_the_room(position, couch, along):
    plan = plan_of(patient_position=position, couch=couch, gantry=70, collimator=30)
    field = photons_of(plan, IDEAL.changed(field_tesla=1.5), count=1).field_tesla
    assert field == pytest.approx(1.5 * along, abs=1e-6)


def test_a_sliding_window_gives_a_trapezium():
    leaves = Collimator("X", np.array([[[-30.0], [-10]], [[10], [30]]]), np.array([-5.0, 5]))
    x_mm = aims_mm(photons_of(plan_of(leaves, jaws("Y", -20, 20))))[:, 0]
    shares = np.histogram(x_mm, np.arange(-30, 31, 10))[0] / len(x_mm)
    assert shares == pytest.approx(np.array([1, 3, 4, 4, 3, 1]) / 16, abs=0.01)


def test_step_and_shoot_gives_nothing_while_it_moves():
    windows = np.array([[-30, -20], [-30, -20], [20, 40], [20, 40]], float)[..., None]
    plan = plan_of(Collimator("X", windows), jaws("Y", 0, 9, 4), monitor_units=(0, 60, 60, 70))
    x_mm = aims_mm(photons_of(plan))[:, 0]
    assert np.abs(x_mm).min() > 19.99
    assert np.mean(x_mm < 0) == pytest.approx(60 * 10 / (60 * 10 + 10 * 20), abs=0.01)


def test_an_arc_spreads_each_interval_by_its_monitor_units():
    start = photons_of(plan_of(monitor_units=(0, 10, 40), gantry=(-40, 0, 40))).position_mm
    gantry_deg = np.degrees(np.arctan2(start[:, 0], -start[:, 1]))
    shares = np.histogram(gantry_deg, [-40, -20, 0, 20, 40])[0] / len(start)
    assert shares == pytest.approx([1 / 8, 1 / 8, 3 / 8, 3 / 8], abs=0.01)


def test_stacked_layers_multiply_their_transmissions():
    def layer(opens):
        return Collimator("Y", np.array([[[opens], [30.0]]] * 2), np.array([-5.0, 5]))

    plan = plan_of(layer(10), layer(20), jaws("X", -5, 5), jaws("Y", 0, 30))
    y_mm = aims_mm(photons_of(plan, IDEAL.changed(leaf_transmission=0.1), 50_000))[:, 2]
    counts = np.histogram(y_mm, [0, 10, 20, 30])[0]
    assert counts / counts[2] == pytest.approx([0.01, 0.1, 1], rel=0.15)


def test_a_plan_that_never_opens_is_refused():
    with pytest.raises(InputError, match="never open"):
        photons_of(plan_of(jaws("X", 0, 0)))


def fluence_of(plan, inside):
    """Photons that pass where `inside(x, y)` holds."""
    delivery = Delivery(plan, IDEAL, np.eye(4))
    (photons,) = delivery(200_000, np.random.default_rng(0))
    x, _, y = aims_mm(photons).T
    return photons.weight[inside(x, y)].sum() * delivery.photons / 200_000


def test_each_kind_of_wedge_has_its_own_output_on_the_axis():
    def factor(wedge, monitor_units=(0, 100)):
        field = [jaws(axis, -50, 50, len(monitor_units)) for axis in "XY"]
        plans = (plan_of(*field, monitor_units=monitor_units, wedges=own) for own in ((wedge,), ()))
        wedged, plain = (fluence_of(plan, lambda x, y: np.abs(y) < 5) for plan in plans)
        return wedged / plain

    always = np.ones(2, bool)
    assert factor(Wedge(60, 0, always, factor=0.4)) == pytest.approx(0.4, rel=0.04)
    # Varian's 60 degree dynamic wedge has a factor near 0.66 in this field, Elekta's near 0.27.
    assert factor(Wedge(60, 0, always, is_dynamic=True)) == pytest.approx(0.66, abs=0.04)
    motorised = Wedge(60, 0, np.array([True, True, False, False]))
    assert factor(motorised, (0, 75, 75, 100)) == pytest.approx(0.75 * 0.27 + 0.25, abs=0.03)


@pytest.mark.parametrize("is_aperture", [False, True])
def test_a_block_shields_its_outline_or_all_else(is_aperture):
    corner = Block(np.array([[0.0, 10], [20, 10], [20, 20], [0, 20]]), 0.1, is_aperture)
    places = (lambda x, y: (x > 0) & (y > 10), lambda x, y: (x < 0) | (y < 10))
    shares = [fluence_of(plan_of(blocks=(corner,)), p) / fluence_of(plan_of(), p) for p in places]
    assert shares == pytest.approx([1, 0.1] if is_aperture else [0.1, 1], rel=0.05)
