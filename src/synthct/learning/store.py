"""Models on disk: a folder with safetensors weights and a JSON card. Loading runs no code."""

import functools
import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import safetensors.torch
from torch import nn

from synthct.core.card import CARD_NAME, MODEL_FORMAT, Card
from synthct.core.errors import InputError
from synthct.core.settings import parse_settings, suggestion
from synthct.learning.method import Method
from synthct.learning.methods import build_method
from synthct.storage.bundled import bundled_models, model_folder
from synthct.storage.checksum import checksum_of, file_checksum
from synthct.storage.versions import read_versioned_json

WEIGHTS_NAME = "weights.safetensors"
MODEL_FILES = (CARD_NAME, WEIGHTS_NAME)


@dataclass(frozen=True, eq=False)
class Model:
    """A trained model. Its weights are read when first used."""

    folder: Path
    card: Card

    @functools.cached_property
    def checksum(self) -> str:
        """A checksum of the card, which itself holds the checksum of the weights."""
        return checksum_of(self.card.model_dump(exclude_unset=True))

    @functools.cached_property
    def method(self) -> Method[Any]:
        """The method, holding the trained weights."""
        path = self.folder / WEIGHTS_NAME
        damaged = InputError(
            f"{path} is missing, damaged or not the one that its card describes. "
            "Copy the whole model folder again."
        )
        if not path.is_file() or file_checksum(path) != self.card.weights_sha256:
            raise damaged
        recipe, channels = self.card.recipe, len(self.card.channels)
        method = build_method(recipe, channels=channels, name=self.folder / CARD_NAME)
        try:
            method.network.load_state_dict(safetensors.torch.load_file(path))
        except RuntimeError as error:
            raise damaged from error
        method.networks.eval()
        return method


ModelSource: TypeAlias = str | os.PathLike[str] | Model | Sequence[str | os.PathLike[str] | Model]


def load_models(source: ModelSource) -> list[Model]:
    """Open a model folder, a bundled model by name, a folder of models, or several of these.

    Pass the result to `predict` to keep the weights in memory between scans.

    Example:
        >>> models = synthct.load_models("t1-limbs")
        >>> models[0].card.modality
        'MR'
    """
    if isinstance(source, Model):
        return [source]
    if not isinstance(source, str | os.PathLike):
        return [model for item in source for model in load_models(item)]
    cards = _cards_in(model_folder(source))
    if not cards:
        raise InputError(
            f"{source} is neither a folder with a model's {CARD_NAME} nor a bundled model. Give "
            f"the folder that `synthct train` wrote, or a name. "
            f"{suggestion(str(source), bundled_models())}"
        )
    stored = {path: read_versioned_json(path, newest=MODEL_FORMAT) for path in cards}
    return [Model(path.parent, parse_settings(Card, stored[path], name=path)) for path in cards]


def write_model(folder: Path, card: Card, network: nn.Module) -> None:
    """Write a synthesis network and its card. The caller renames the folder when it is done."""
    # Clone the tensors, as safetensors refuses a weight that a network holds under two names.
    tensors = {name: v.cpu().contiguous().clone() for name, v in network.state_dict().items()}
    weights = safetensors.torch.save(tensors)
    card = card.changed(weights_sha256=hashlib.sha256(weights).hexdigest())
    folder.mkdir(exist_ok=True)
    (folder / WEIGHTS_NAME).write_bytes(weights)
    (folder / CARD_NAME).write_text(card.model_dump_json(indent=2) + "\n", encoding="utf-8")


def _cards_in(folder: Path) -> list[Path]:
    """Return the folder's own card, or else those of the models in its subfolders."""
    own = folder / CARD_NAME
    return [own] if own.is_file() else sorted(folder.glob(f"[!.]*/{CARD_NAME}"))
