import pytest

from synthct.core.card import Card, Effort, Scope, Scores
from synthct.core.recipe import Preparation, Recipe
from synthct.qa.scan.evidence import validation_check


def scores(mae, bone_mae):
    return Scores(cases=3, mae=mae, rmse=2 * mae, bone_mae=bone_mae)


CARD = Card(
    modality="MR",
    channels=("image",),
    recipe=Recipe(method="patch-flow"),
    scope=Scope(cases=20, ranges={"bone": (0.05, 0.15), "fat": (0.2, 0.4)}),
    validation=scores(40, 200),
    water=scores(100, 600),
    effort=Effort(steps=1000, minutes=1, hardware=""),
)
# Water's error is then put at 0.1 x 450 + 0.3 x 90 + 0.6 x 40 = 96 HU, and at 450 HU in bone.
FORMAT_1 = CARD.changed(format_version=1, water=None)


@pytest.mark.parametrize(("card", "mae", "bone_mae"), [(CARD, 80, 400), (FORMAT_1, 76.8, 300)])
def test_a_model_must_beat_water_both_in_the_body_and_in_bone(card, mae, bone_mae):
    def status(*errors):
        return validation_check(card.changed(validation=scores(*errors))).status

    assert status(mae - 0.1, bone_mae - 0.1) == "pass"
    assert status(mae + 0.1, 10) == status(10, bone_mae + 0.1) == "review"


SIMULATED = Recipe(method="patch-flow", preparation=Preparation(simulated_cbcts=2))


@pytest.mark.parametrize(
    ("card", "why"),
    [
        (CARD.changed(validation=None, water=None), "no validation cases"),
        (FORMAT_1.changed(validation=None), "no validation cases"),
        (CARD.changed(water=None), "synthetic CTs"),
        (FORMAT_1.changed(recipe=SIMULATED), "simulated scans"),
        (FORMAT_1.changed(validation=scores(10, None)), "no bone"),
    ],
)
def test_without_real_pairs_that_show_bone_there_is_no_evidence(card, why):
    check = validation_check(card)
    assert check.status == "review"
    assert why in check.message
