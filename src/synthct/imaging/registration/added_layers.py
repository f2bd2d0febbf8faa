"""Keep a bolus, or other new material on the skin, from pulling the deformation."""

from collections.abc import Sequence
from dataclasses import replace

from synthct.core.grid import Floats
from synthct.imaging.registration.deformable import deform
from synthct.imaging.registration.pyramid import Level
from synthct.imaging.smoothing import smooth
from synthct.sampling.resample import resample

_DEEP_SIGMA_MM, _DEEP_SHARE = 10.0, 0.95  # Together, 16 mm or more under a flat skin.
_LAYER_SIGMA_MM, _LAYER_SHARE = 4.0, 0.4  # Together, a layer of 4 mm or more.
_MARGIN_SIGMA_MM, _MARGIN_SHARE = 6.0, 0.04


def without_added_layers(levels: Sequence[Level], rigid: Floats) -> list[Level]:
    """Return the levels, ignoring regions where the fixed body extends beyond the moving one.

    Those regions are found after a coarse deformation that follows only the deep anatomy.
    """
    deep = []
    for level in levels[:-1]:
        body = smooth(level.fixed.body, _DEEP_SIGMA_MM, weight=level.fixed.has_data().array)
        deep.append(replace(level, region=level.region & (body.array > _DEEP_SHARE)))
    finest, warp = levels[-1], deform(deep, rigid, stiffness=1.0)
    moved = resample(finest.moving.body, finest.grid, fill=None, warp=warp).array
    excess = finest.fixed.body.with_array((finest.fixed.body.array - moved) * finest.shared(warp))
    layers = excess.with_array(smooth(excess, _LAYER_SIGMA_MM).array > _LAYER_SHARE)

    def without_layers(level: Level) -> Level:
        near = smooth(layers, _MARGIN_SIGMA_MM, onto=level.grid).array > _MARGIN_SHARE
        return replace(level, region=level.region & ~near)

    return [without_layers(level) for level in levels]
