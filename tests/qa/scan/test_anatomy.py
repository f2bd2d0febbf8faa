import base64

import numpy as np
import pytest

from synthct.core.card import Anatomy
from synthct.core.errors import InputError
from synthct.core.verdict import Check
from synthct.qa.scan.anatomy import anatomy_check, distance_limits, learned_anatomy
from synthct.synthesis.features import unit_vectors

ALONG_FIRST_AXIS = base64.b64encode(bytes([127, 0])).decode()
TEN_ALIKE = Anatomy(prototypes=(ALONG_FIRST_AXIS,), held_out_distances=(0.5,) * 10)


def at_distance(relative):
    angle = 2 * np.arcsin(0.5 * relative / 2)
    return np.tile([np.cos(angle), np.sin(angle)], (50, 1))


def strayed(*names):
    return [Check(name, "review", "") for name in names]


def test_the_limits_are_those_of_the_tables():
    # The least spread is 7%, and Student's t is 2.821 for 99% and 9 degrees of freedom.
    assert distance_limits(TEN_ALIKE) == pytest.approx(
        (1.115, 1 + 2.821 * 0.07 * 1.1**0.5), abs=1e-3
    )


@pytest.mark.parametrize(
    ("distance", "measures", "status"),
    [
        (1.11, strayed("body size", "gas"), "pass"),
        (1.12, [], "review"),
        (1.20, strayed("body size", "noise"), "review"),
        (1.12, strayed("body size", "contrast, fat"), "fail"),
        (1.21, [], "fail"),
    ],
)
def test_body_composition_decides_a_borderline_distance(distance, measures, status):
    assert anatomy_check(at_distance(distance), TEN_ALIKE, measures).status == status


def test_a_card_with_no_features_goes_by_body_composition():
    assert anatomy_check(at_distance(2), None, strayed("gas", "noise")).status == "pass"
    assert anatomy_check(None, None, strayed("gas", "body size")).status == "fail"


def test_a_model_of_two_body_parts_accepts_both_and_no_third():
    random = np.random.default_rng(0)

    def scan(part, variety):
        return unit_vectors(np.eye(24)[part] + variety * random.standard_normal((300, 24)))

    patients = [scan(0, 0.05) for _ in range(14)] + [scan(1, 0.08) for _ in range(6)]
    anatomy = learned_anatomy({number: [own] for number, own in enumerate(patients)})
    new = (scan(0, 0.05), scan(1, 0.08), scan(2, 0.05))
    assert [anatomy_check(own, anatomy, []).status for own in new] == ["pass", "pass", "fail"]
    assert learned_anatomy({0: patients}) is None


def test_prototypes_of_another_network_are_refused():
    with pytest.raises(InputError, match="do not fit its network"):
        anatomy_check(np.ones((50, 3)), TEN_ALIKE, [])
