"""Pick the models that suit a scan, and refuse a scan that suits none."""

from collections.abc import Sequence

from synthct.core.errors import InputError
from synthct.core.scan import SOLE_CHANNEL, Modality, Scan
from synthct.core.settings import suggestion
from synthct.learning.store import Model


def models_for(
    models: Sequence[Model], *, modality: Modality | None, region: str | None
) -> list[Model]:
    """Return the ensemble for a task and a region; None for either means that it is not known."""
    modalities = sorted({model.card.modality for model in models})
    if modality is None and len(modalities) > 1:
        raise InputError(
            "There are models for both MR and CBCT, and the scan does not say which it is. Give "
            "one model, or put the scan in a patient's folder as `mr` or `cbct`."
        )
    chosen = [model for model in models if modality in (None, model.card.modality)]
    if not chosen:
        raise InputError(
            f"The scan is {modality}, but the model is for {' and '.join(modalities)}. "
            "Give a scan of that kind, or another model."
        )
    regions = sorted({model.card.region for model in chosen if model.card.region})
    if region is None and len(regions) > 1:
        raise InputError(f"There is a model per region. Give --region: {', '.join(regions)}.")
    if region is not None:
        wanted = ("", region.casefold())
        chosen = [model for model in chosen if (model.card.region or "").casefold() in wanted]
        if not chosen:
            raise InputError(
                f"No model is for the region '{region}'. {suggestion(region, regions)}"
            )
    if len({model.card.channels for model in chosen}) > 1:
        raise InputError(
            "The models of an ensemble take different channels. Give those that agree."
        )
    return chosen


def channels_for(scan: Scan, model: Model) -> dict[str, str]:
    """Return, for each of the model's channels, the scan's channel of that name."""
    wanted, present = model.card.channels, list(scan.channels)
    if len(wanted) == len(present) == 1 and SOLE_CHANNEL in (*wanted, *present):
        return {wanted[0]: present[0]}
    if missing := [name for name in wanted if name not in present]:
        raise InputError(
            f"The model takes the channels {', '.join(wanted)}, but {scan.name} has "
            f"{', '.join(present)}: {missing[0]} is missing. Put each in a patient's folder as "
            "mr_CHANNEL, or pick a series with --series."
        )
    return {name: name for name in wanted}
