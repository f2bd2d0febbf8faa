"""Load each rule's models once, and keep them in memory."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from synthct.core.errors import InputError
from synthct.node.config import NodeSettings, Rule
from synthct.workflows.predict.scan import Predictor


@dataclass(frozen=True)
class Route:
    """A rule's predictor, and the channels that its models take; none without a model."""

    predictor: Predictor
    channels: tuple[str, ...] = ()


def load_routes(settings: NodeSettings) -> Mapping[Rule, Route]:
    """Return each rule's route, or refuse a model that is damaged or for other scans."""
    load = functools.cache(functools.partial(_predictor, settings))
    routes = dict.fromkeys(settings.rules, Route(Predictor()))
    for rule in (rule for rule in settings.rules if rule.model):
        try:
            predictor = load(rule.model)
            ensemble = predictor.ensemble(modality=rule.modality, region=rule.region)
        except InputError as error:
            raise InputError(f"Rule '{rule.name}': {error}") from error
        routes[rule] = Route(predictor, ensemble.models[0].card.channels)
    return routes


def _predictor(settings: NodeSettings, models: tuple[Path, ...]) -> Predictor:
    from synthct.learning.hardware import Hardware
    from synthct.learning.store import load_models

    return Predictor(load_models(models), Hardware.pick(settings.device))
