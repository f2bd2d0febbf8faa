"""Registration beside elastix's defaults, on known deformations; and the body mask's speed."""

from functools import partial

from common import machine, public_data, timed
from deformations import default_elastix, elastix_warp, known_deformation, mean_error_mm

from synthct.core.scan import Scan
from synthct.imaging.body import body_mask
from synthct.imaging.field_of_view import field_of_view
from synthct.imaging.phantom import pelvis_phantom
from synthct.imaging.registration import register
from synthct.io.images import read_volume
from synthct.resample import resample


def ours(mr, ct):
    """All that preparing a pair needs, masks included."""
    return register(
        mr,
        ct,
        fixed_mask=body_mask(Scan.of(mr), modality="MR"),
        moving_mask=body_mask(Scan.of(ct), modality="CT"),
        fixed_field_of_view=field_of_view(Scan.of(mr), modality="MR"),
    ).warp


def pairs():
    for case in sorted(public_data("sts-validation").glob("*/"))[1:5:3]:
        mr, ct, mask = (read_volume(case / f"{name}.mha") for name in ("mr", "ct", "mask"))
        yield case.name, mr, ct, mask.with_array(mask.array > 0)


if __name__ == "__main__":
    print(machine())
    small = pelvis_phantom(spacing_mm=(8, 8, 8))
    ours(small.t1, small.ct)  # Loads the compiled kernels.
    print("Pair      synthct: s  error (mm)   elastix: s  error (mm)")
    for seed, (name, mr, ct, mask) in enumerate(pairs()):
        known = known_deformation(ct.grid, seed)
        deformed = resample(ct, ct.grid, fill=None, warp=known)
        warp, seconds = timed(partial(ours, mr, deformed))
        maps, their_seconds = timed(partial(default_elastix, mr, deformed))
        errors = [mean_error_mm(found, known, mask) for found in (warp, elastix_warp(maps, mr))]
        print(f"{name:8}{seconds:12.1f}{errors[0]:12.2f}{their_seconds:13.1f}{errors[1]:12.2f}")

    large = Scan.of(pelvis_phantom(spacing_mm=(3, 0.8, 0.6), extent_mm=(297, 353.6, 279)).t1)
    _, seconds = timed(partial(body_mask, large, modality="MR"), repeats=3)
    print(f"Body mask of {large.grid.shape} voxels: {seconds:.2f} s")
