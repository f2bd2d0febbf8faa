"""Beam models, and the choice of one for a plan."""

import math
import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Self, TypeAlias

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from synthct.core.errors import InputError
from synthct.core.grid import Floats
from synthct.core.plan import Beam, Plan
from synthct.core.settings import Settings, load_settings
from synthct.dosimetry.physics import MAX_MEV, MIN_MEV

GENERIC_BEAM_MODEL = "Generic beam model: good for comparing two CTs, not for treating."

_BUNDLED = Path(__file__).parent / "data" / "machines"
_SAME_DISTANCE_MM = 5.0
_SAME_ENERGY_MV = 0.05
_QUANTILES = 4096

Curve: TypeAlias = Annotated[
    tuple[tuple[NonNegativeFloat, NonNegativeFloat], ...], Field(min_length=2)
]
# Sides typed in centimetres would silently cut every beam down.
FieldSide: TypeAlias = Annotated[float, Field(ge=50, le=1000)]


class Mode(Settings):
    """One energy and fluence mode.

    Attributes:
        gy_per_mu: Water kerma at the isocentre, which is near the peak dose of a 10 x 10 cm field.
        spectrum: MeV against photons per MeV, on any scale.
        profile: Millimetres off axis at the isocentre against fluence, on any scale.
    """

    energy_mv: PositiveFloat
    fluence: str = Field(pattern=r"^[A-Za-z0-9_ -]+$")
    gy_per_mu: float = Field(gt=0.001, lt=0.1)
    spectrum: Curve
    profile: Curve

    @model_validator(mode="after")
    def _require_usable_curves(self) -> Self:
        (mev, photons), (off_axis_mm, fluence) = np.array(self.spectrum).T, np.array(self.profile).T
        if (np.diff(mev) <= 0).any() or (np.diff(off_axis_mm) <= 0).any():
            raise ValueError("the points of spectrum and profile must rise in MeV and in mm.")
        if mev[0] < MIN_MEV or mev[-1] > MAX_MEV or not photons.any():
            raise ValueError(f"spectrum must hold photons, between {MIN_MEV} and {MAX_MEV} MeV.")
        if not fluence[0]:
            raise ValueError("profile must not begin with 0.")
        return self

    def equally_likely_mev(self) -> Floats:
        """Return quantiles of the spectrum."""
        mev, photons = np.array(self.spectrum).T
        edges = np.linspace(mev[0], mev[-1], _QUANTILES + 1)
        cumulative = np.cumsum([0, *np.interp((edges[1:] + edges[:-1]) / 2, mev, photons)])
        shares = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
        return np.asarray(np.interp(shares * cumulative[-1], cumulative, edges))

    def relative_fluence(self, off_axis_mm: Floats) -> Floats:
        """Return the fluence, as a share of that on the axis."""
        at_mm, fluence = np.array(self.profile).T
        return np.asarray(np.interp(off_axis_mm, at_mm, fluence / fluence[0]))

    def __str__(self) -> str:
        return f"{self.energy_mv:g} MV {self.fluence}"


class Machine(Settings):
    """What a plan does not say about the machine.

    Attributes:
        field_tesla: Along the IEC fixed Y axis, which points towards the gantry.
        largest_field_mm: Along X and Y; nothing passes beyond it.
        leaf_transmission: Of each layer of leaves. Jaws let nothing through.
        penumbra_sigma_mm: The Gaussian blur of the aperture at the isocentre.
        known_as: A plan that has one of these words in its machine's name runs on no other.
    """

    source_distance_mm: float = Field(ge=300)
    field_tesla: float = Field(ge=-3, le=3)
    largest_field_mm: tuple[FieldSide, FieldSide]
    leaf_transmission: float = Field(ge=0, le=0.1)
    penumbra_sigma_mm: float = Field(ge=0, le=10)
    known_as: tuple[str, ...] = ()
    modes: tuple[Mode, ...] = Field(min_length=1)

    def mode_for(self, beam: Beam) -> Mode | None:
        """Return the mode that can deliver a beam, if there is one."""
        if abs(beam.source_distance_mm - self.source_distance_mm) > _SAME_DISTANCE_MM:
            return None
        fluence = beam.fluence or ("FFF" if "FFF" in beam.machine_name.upper() else None)
        # In DICOM, STANDARD means the machine's usual fluence, which on an MR-linac is FFF.
        if fluence == "STANDARD" and all(m.fluence.upper() != fluence for m in self.modes):
            fluence = None
        for mode in sorted(self.modes, key=lambda mode: mode.fluence.upper() != "STANDARD"):
            same_energy = math.isclose(mode.energy_mv, beam.energy_mv, abs_tol=_SAME_ENERGY_MV)
            if same_energy and fluence in (None, mode.fluence.upper()):
                return mode
        return None

    def is_named_by(self, plan: Plan) -> bool:
        """Say whether a plan's machine has one of the names in `known_as`."""
        names = " ".join(beam.machine_name for beam in plan.beams)
        patterns = (rf"(?<![a-z]){re.escape(word.lower())}" for word in self.known_as)
        return any(re.search(pattern, names.lower()) for pattern in patterns)

    def __str__(self) -> str:
        modes = ", ".join(map(str, self.modes))
        return f"{abs(self.field_tesla):g} T, source at {self.source_distance_mm:g} mm, {modes}"


MachineSource: TypeAlias = str | PathLike[str] | Machine


def load_machine(source: MachineSource) -> tuple[str, Machine]:
    """Return the name and the content of a bundled machine or of a TOML file."""
    if isinstance(source, Machine):
        return "custom", source
    bundled = _bundled_files()
    path = bundled.get(str(source).lower(), Path(source))
    if not path.is_file():
        # The nearest name is no help here: that of `mr-linac` has no magnetic field.
        raise InputError(f"'{source}' is not a file or one of {', '.join(bundled)}.")
    return path.stem, load_settings(Machine, path)


def machine_for(plan: Plan, source: MachineSource | None = None) -> tuple[str, Machine]:
    """Return the machine given, or else the bundled one, that can deliver every beam.

    Raises:
        InputError: If there is none. No other energy, mode or field ever stands in.
    """
    machines = dict(map(load_machine, _bundled_files() if source is None else [source]))
    machines = {name: m for name, m in machines.items() if m.is_named_by(plan)} or machines
    for name, machine in machines.items():
        if all(map(machine.mode_for, plan.beams)):
            return name, machine
    beam = min(plan.beams, key=lambda b: sum(bool(m.mode_for(b)) for m in machines.values()))
    known = "; ".join(f"{name} ({machine})" for name, machine in machines.items())
    raise InputError(
        f"No machine matches beam '{beam.name}' of {plan.name}: {beam.energy_mv:g} MV, fluence "
        f"mode {beam.fluence or 'not stated'}, source distance {beam.source_distance_mm:g} mm. "
        f"Tried: {known}. Copy a file from {_BUNDLED}, edit it and pass it as --machine."
    )


def _bundled_files() -> Mapping[str, Path]:
    return {path.stem: path for path in sorted(_BUNDLED.glob("*.toml"))}
