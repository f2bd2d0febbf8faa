import numpy as np
import pytest

from synthct import Grid, InputError, Volume
from synthct.metrics.geometry import geometry_scores, region_labels

GRID = Grid.from_axes((20, 20, 10), spacing_mm=(1, 1, 3))


def boxes():
    reference, predicted = np.zeros((2, *GRID.shape), np.uint8)
    reference[4:12, 4:12, 2:6] = predicted[6:14, 4:12, 3:7] = 5
    return reference, predicted


def score(reference, predicted, region="AB"):
    volumes = Volume(reference, GRID), Volume(predicted, GRID)
    found = geometry_scores(*volumes, labels=region and region_labels(region))
    return found.dice, found.hd95_mm, found.missed_labels


def test_scores_match_the_official_example():
    reference, predicted = boxes()
    assert score(reference, predicted) == pytest.approx((0.5625, 3.162278, 0))
    reference[15:18, 15:18, 7:9] = 2
    assert score(reference, predicted) == pytest.approx((0.28125, 3.162278, 1))
    assert score(reference, predicted, None) == pytest.approx((0.28125, 3.162278, 1))


def test_only_the_regions_labels_count():
    assert score(*boxes(), "HN") == (0, 0, 0)
    with pytest.raises(InputError, match="AB, TH, HN"):
        region_labels("knee")


def test_an_image_that_is_no_segmentation_is_refused():
    reference, predicted = boxes()
    with pytest.raises(InputError, match="whole numbers"):
        score(reference - 1000.0, predicted)


def test_up_to_255_labels_are_scored():
    def labelled(count):
        voxels = np.arange(512).reshape(8, 8, 8) % (count + 1) * 7
        return Volume(voxels, Grid.from_axes(voxels.shape, spacing_mm=(1, 1, 1)))

    assert geometry_scores(labelled(255), labelled(255), labels=[7]).dice == 1
    with pytest.raises(InputError, match="over 255 labels"):
        geometry_scores(labelled(255), labelled(256), labels=[7])
