"""A small cohort of phantoms, prepared once, and a model trained on it for a few seconds."""

import pytest

import synthct
from synthct.imaging.phantom import pelvis_phantom
from synthct.workflows.demo.phantom_cases import SMALL_NETWORK, write_phantom_cases

TINY_SPACING_MM = (6.0, 5.0, 5.0)
TINY_CHANGES = {**SMALL_NETWORK, "training.batch_size": 8, "training.validations": 2}


def tiny_phantom(seed=9):
    """By default, a patient whom `tiny_model` has not seen."""
    return pelvis_phantom(seed, spacing_mm=TINY_SPACING_MM)


def as_options(changes):
    """Return recipe changes as they are typed on the command line."""
    typed = {k: list(v) if isinstance(v, tuple) else v for k, v in changes.items()}
    return [word for key, value in typed.items() for word in ("--set", f"{key}={value}")]


@pytest.fixture(scope="session")
def tiny_cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    write_phantom_cases(folder, map(tiny_phantom, range(5)))
    return folder


@pytest.fixture(scope="session")
def tiny_prepared(tiny_cases, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prepared")
    synthct.prepare(tiny_cases, folder, changes={"preparation.registration": "rigid"})
    return folder


@pytest.fixture(scope="session")
def tiny_model(tiny_prepared, tmp_path_factory):
    """The folder of an MR model. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("trained") / "model"
    synthct.train(tiny_prepared, folder, steps=400, changes=TINY_CHANGES)
    return folder
