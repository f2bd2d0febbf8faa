"""Score one synthetic CT against a real one."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from synthct.core.errors import CheckError, InputError
from synthct.core.frames import FrameLinks, place_in_frame
from synthct.core.grid import Grid
from synthct.core.hounsfield import AIR_HU, MAX_HU, MIN_HU
from synthct.core.parallel import thread_map
from synthct.core.scan import Modality, Scan
from synthct.core.verdict import overall, reasons
from synthct.core.volume import Array, Volume
from synthct.dosimetry.density import load_stopping_curve
from synthct.io.cases import case_in_folder
from synthct.io.images import ImageSource, read_mask, read_scan
from synthct.metrics.depth import depth_error
from synthct.metrics.evaluation import BODY_MASK, Evaluation, ScoredImages
from synthct.metrics.geometry import GeometryScores, geometry_scores, region_labels
from synthct.metrics.image import image_scores
from synthct.sampling.rasterise import coverage
from synthct.sampling.resample import resample
from synthct.workflows.inputs import is_sct, read_ct


def evaluate_case(
    sct: ImageSource,
    ct: ImageSource,
    *,
    mask: ImageSource | None = None,
    links: FrameLinks | None = None,
    deform_onto: Scan | None = None,
    labels: tuple[ImageSource, ImageSource] | None = None,
    segment: bool = False,
    region: str | None = None,
) -> Evaluation:
    """Score on the CT's grid, or on that of `deform_onto`. See `synthct.evaluate`.

    Args:
        deform_onto: The MR or CBCT that the sCT was made from.
        labels: The label images of the sCT and of the CT.
    """
    scored_labels = region_labels(region) if region else None
    synthetic, real = thread_map(
        lambda named: read_ct(named[1], name=named[0], may_be_poor=True),
        (("The sCT", _sct_in(sct)), ("The CT", ct)),
    )
    if is_sct(real) and not is_sct(synthetic):
        raise InputError(
            f"{real.name} is a synthetic CT. Give the sCT first and the real CT second."
        )
    links = links and links.among(synthetic, real)
    if deform_onto:
        real = _deformed(real, deform_onto)
    grid = real.grid
    placed = place_in_frame(synthetic.grid, grid, names=(synthetic.name, real.name), links=links)
    wanted, origin = _mask(mask, real, synthetic.grid, placed)
    on_grid, measured, resampling_notes = _on_grid_of(real, synthetic, placed)
    notes = [*synthetic.notes, *real.notes, *resampling_notes]
    inside = wanted.array & measured
    total, scored = int(np.count_nonzero(wanted.array)), int(np.count_nonzero(inside))
    if total and not scored:
        raise InputError(f"{synthetic.name} covers no voxel of the mask. Check the pair.")
    if scored < total:
        notes.append(
            f"{total - scored:,} voxels ({1 - scored / total:.1%} of the mask) are not scored, as "
            "the sCT or the CT has no data there."
        )
    images = ScoredImages(real.volume, on_grid, Volume(inside, grid), (synthetic, real))
    return Evaluation(
        **vars(image_scores(images.ct, images.sct, mask=images.mask)),
        depth_error=depth_error(
            images.ct,
            images.sct,
            mask=images.mask,
            measured=measured,
            convert=load_stopping_curve().density,
        ),
        mask=origin,
        voxels_not_covered=total - scored,
        range_hu=(MIN_HU, MAX_HU),
        geometry=_geometry(images, labels, segment, scored_labels, links),
        notes=notes,
        provenance=synthetic.provenance,
        images=images,
    )


def _sct_in(source: ImageSource) -> ImageSource:
    """Take the sCT from a patient's folder, never the real CT beside it."""
    if not (isinstance(source, str | os.PathLike) and Path(source).is_dir()):
        return source
    case = case_in_folder(Path(source))
    if not case.sct and (case.ct or case.source):
        raise InputError(f"{source} is a patient's folder with nothing named sct. Pass the sCT.")
    return case.sct or source


def _on_grid_of(ct: Scan, sct: Scan, placed: Grid) -> tuple[Volume, Array, list[str]]:
    """Return the sCT on the CT's grid, where both have data, and a note if it was resampled."""
    grid = ct.grid
    measured = coverage(placed, grid)
    for scan, where in ((sct, placed), (ct, grid)):
        if scan.field_of_view:
            measured &= _resample_nearest(scan.field_of_view, where, grid).array
    own_order = placed.reordered(grid.directions)
    if own_order.matches(grid):
        return Volume(_resample_nearest(sct.volume, placed, own_order).array, grid), measured, []
    note = f"The sCT ({placed}) was resampled linearly onto the CT's grid ({grid})."
    return resample(Volume(sct.volume.array, placed), grid, fill=AIR_HU), measured, [note]


def _resample_nearest(volume: Volume, placed: Grid, grid: Grid) -> Volume:
    return resample(Volume(volume.array, placed), grid, fill=0, interpolation="nearest")


def _mask(source: ImageSource | None, ct: Scan, sct: Grid, placed: Grid) -> tuple[Volume, str]:
    """Return the mask on the CT's grid, and where it came from."""
    if source is None:
        return _body(ct, "CT"), BODY_MASK
    scan = read_scan(source)
    origin = scan.name if isinstance(source, str | os.PathLike) else "as given"

    def fits(grid: Grid) -> bool:
        return scan.grid.reordered(grid.directions).matches(grid)

    if fits(sct) and not fits(ct.grid):
        return _resample_nearest(read_mask(scan, like=sct), placed, ct.grid), origin
    return read_mask(scan, like=ct.grid), origin


def _body(scan: Scan, modality: Modality) -> Volume:
    from synthct.imaging.body import body_mask

    return body_mask(scan, modality=modality)


def _deformed(ct: Scan, source: Scan) -> Scan:
    """Deform the CT onto the source with SynthRAD2025's settings. The sCT is not used."""
    from synthct.imaging.field_of_view import field_of_view
    from synthct.imaging.registration import register

    modality = source.acquisition.modality or "MR"
    measured = field_of_view(ct, modality="CT")
    found = register(
        next(iter(source.channels.values())),
        ct.volume,
        fixed_mask=_body(source, modality),
        moving_mask=_body(ct, "CT"),
        fixed_field_of_view=field_of_view(source, modality=modality),
        moving_field_of_view=measured,
        same_contrast=modality != "MR",
        method="synthrad",
    )
    if overall(found.checks) == "fail":
        raise CheckError(
            f"{ct.name} could not be registered to {source.name}, so there is no reference to "
            f"score against. {' '.join(reasons(found.checks))}"
        )
    return replace(
        Scan.of(resample(ct.volume, source.grid, fill=AIR_HU, warp=found.warp), modality="CT"),
        field_of_view=resample(measured, source.grid, fill=False, warp=found.warp),
        identity=ct.identity,
        name=ct.name,
        notes=(*ct.notes, f"The CT was deformed onto {source.name}.", *reasons(found.checks)),
    )


def _geometry(
    images: ScoredImages,
    labels: tuple[ImageSource, ImageSource] | None,
    segment: bool,
    scored_labels: tuple[int, ...] | None,
    links: FrameLinks | None,
) -> GeometryScores | None:
    if labels:
        synthetic, real = map(read_scan, labels)
        names = (synthetic.name, real.name)
        placed = place_in_frame(synthetic.grid, real.grid, names=names, links=links)
        predicted = _resample_nearest(synthetic.volume, placed, real.grid)
        return geometry_scores(real.volume, predicted, labels=scored_labels)
    if not segment:
        return None

    from synthct.io import segmentation

    reference, predicted = map(segmentation.segment, (images.ct, images.sct))
    return geometry_scores(reference, predicted, labels=scored_labels)
