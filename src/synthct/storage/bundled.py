"""The models that come with synthct."""

import os
from pathlib import Path

from synthct.core.card import CARD_NAME
from synthct.core.errors import InputError
from synthct.storage.paths import PathLike

_FOLDER = Path(__file__).parents[1] / "models"


def bundled_models() -> list[str]:
    return sorted(folder.name for folder in _FOLDER.iterdir() if folder.is_dir())


def model_folder(name: PathLike, *, base: Path = Path()) -> Path:
    """Return the folder of the bundled model `name`, or else the path `name` relative to `base`."""
    own = base / Path(name).expanduser()
    if os.fspath(name) not in bundled_models():
        return own
    if any(own.glob(f"**/{CARD_NAME}")):
        raise InputError(
            f"{name} is the name of both a bundled model and a folder in {base.absolute()}. Give "
            f"the folder as '{own.absolute()}', or rename it to get the bundled one."
        )
    return _FOLDER / name
