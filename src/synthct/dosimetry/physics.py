"""Interaction data, laid out for the transport kernels.

Coefficients are per millimetre at a density of 1 g/cm3. An electron's state is its residual range
in water, and other materials use that range up faster or slower.
"""

import csv
import functools
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from synthct.core.grid import Floats
from synthct.core.volume import Array

NIST_TABLE = Path(__file__).parent / "data" / "nist.csv"

AVOGADRO = 6.02214076e23
ELECTRON_MEV = 0.51099895
GY_PER_MEV_PER_MG = 1.602176634e-7
_ELECTRON_RADIUS_CM = 2.8179403e-13
_FINE_STRUCTURE = 1 / 137.036

# Atomic number, atomic mass and share by mass. Bone is ICRP cortical bone, and steel is iron.
ELEMENTS = {
    "air": [(6, 12.011, 0.000124), (7, 14.007, 0.755267), (8, 15.999, 0.231781),
            (18, 39.948, 0.012827)],
    "water": [(1, 1.00794, 0.111894), (8, 15.999, 0.888106)],
    "bone": [(1, 1.00794, 0.047234), (6, 12.011, 0.14433), (7, 14.007, 0.04199),
             (8, 15.999, 0.446096), (12, 24.305, 0.0022), (15, 30.974, 0.10497),
             (16, 32.066, 0.00315), (20, 40.078, 0.20993), (30, 65.39, 0.0001)],
    "titanium": [(22, 47.867, 1.0)],
    "steel": [(26, 55.845, 1.0)],
}  # fmt: skip
# Material numbers. Those in between are mixtures of their two neighbours, in equal steps by mass.
AIR, WATER, BONE, TITANIUM, STEEL = 0, 1, 17, 25, 33

MIN_MEV, MAX_MEV = 0.01, 25.0
_MAX_RANGE_MM = 150.0
ROWS = 1024
PHOTON_ROWS_PER_LOG = (ROWS - 2) / math.log(MAX_MEV / MIN_MEV)
ROWS_PER_ROOT_MEV = (ROWS - 2) / math.sqrt(MAX_MEV)
ROWS_PER_ROOT_MM = (ROWS - 2) / math.sqrt(_MAX_RANGE_MM)
COMPTON_ROW_STEP, COMPTON_QUANTILES = 16, 127
TOTAL, COMPTON, PAIR, PHOTO, KERMA = range(5)
RANGE_RATE, SCATTERING, COLLISION_SHARE = range(3)

HINGE_STRENGTH = 0.35
"""Transport mean free paths per deflection of an electron."""
KNOCK_ON_MEV = 0.15
"""Knock-on electrons above this energy are followed; smaller losses are continuous."""
KNOCK_ON_MEV_PER_MM = 0.00852
"""Times dW / W², the chance per millimetre of water of handing W to a free electron."""


class Tables(NamedTuple):
    """What the kernels look up.

    Attributes:
        photon: By log energy, material and process: attenuation, and the energy transferred.
        compton: By root energy, in coarser rows: quantiles of 1 - cosine of the photon's turn.
        range_mm: By root energy: an electron's range in water.
        energy_mev: By root range: the inverse.
        electron: By material and root range: range used per mm, transport mean free paths per
            e-fold of range, and the share of the energy lost that is not radiated.
        hinge: Equally likely cosines and sines of an electron's deflection.
        azimuth: Cosines and sines round the circle.
    """

    photon: Array
    compton: Array
    range_mm: Array
    energy_mev: Array
    electron: Array
    hinge: Array
    azimuth: Array


@functools.cache
def tables() -> Tables:
    """Build the tables, once."""
    rows = np.arange(ROWS)
    photon_mev = MIN_MEV * np.exp(rows / PHOTON_ROWS_PER_LOG)
    processes = [coefficients(process, photon_mev).T for process in ("compton", "pair", "photo")]

    mev = np.geomspace(1e-4, 1.05 * MAX_MEV, 4000)
    slowing = _continuous_loss(mev)[WATER]
    range_mm = np.cumsum(np.gradient(mev) / slowing) - np.gradient(mev) / slowing / 2
    row_range_mm = (rows / ROWS_PER_ROOT_MM) ** 2
    azimuth = 2 * np.pi * (rows + 0.5) / ROWS
    arrays = (
        np.stack([sum(processes), *processes, _kerma_share(photon_mev).T], axis=-1),
        _compton_quantiles((np.arange(0, ROWS + 1, COMPTON_ROW_STEP) / ROWS_PER_ROOT_MEV) ** 2),
        np.interp((rows / ROWS_PER_ROOT_MEV) ** 2, mev, range_mm),
        np.interp(row_range_mm, range_mm, mev),
        _electron_rows(mev, range_mm, ((rows + 0.5) / ROWS_PER_ROOT_MM) ** 2),
        _hinge_angles(),
        np.column_stack([np.cos(azimuth), np.sin(azimuth)]),
    )
    return Tables(*(np.ascontiguousarray(array, dtype=np.float32) for array in arrays))


def coefficients(quantity: str, mev: ArrayLike) -> Floats:
    """Interpolate a NIST column; the result has a row for each material number."""
    nist = _nist()
    energies = np.log(mev), np.log(nist["mev"])
    columns = [nist[f"{material}_{quantity}"] / 10 for material in ELEMENTS]
    if quantity == "pair":  # It is zero below its threshold, so it has no logarithm.
        return _mixtures(*(np.interp(*energies, column) for column in columns))
    return _mixtures(*(np.exp(np.interp(*energies, np.log(column))) for column in columns))


def electrons_per_gram() -> Floats:
    """Return each material's electrons per gram, relative to water."""
    counts = [sum(z * share / mass for z, mass, share in parts) for parts in ELEMENTS.values()]
    return _mixtures(*counts) / counts[WATER]


def water_kerma_mev_per_mm(mev: Floats) -> Floats:
    """Return the energy that a photon hands to electrons per millimetre of water."""
    return np.asarray(_kerma_share(mev)[WATER] * mev)


def _kerma_share(mev: Floats) -> Floats:
    """Return the share of its energy that a photon hands to electrons per mm, by material."""
    cosine, weight = np.polynomial.legendre.leggauss(128)
    kept, klein_nishina = _klein_nishina(mev, cosine)
    klein_nishina *= weight
    handed = (klein_nishina * (1 - kept)).sum(axis=1) / klein_nishina.sum(axis=1)
    return np.asarray(
        coefficients("compton", mev) * handed
        + coefficients("pair", mev) * (1 - 2 * ELECTRON_MEV / mev)
        + coefficients("photo", mev)
    )


def _klein_nishina(mev: Floats, cosine: Floats) -> tuple[Floats, Floats]:
    """Return, by energy and angle, the share of energy kept and the relative cross-section."""
    kept = 1 / (1 + mev[:, None] / ELECTRON_MEV * (1 - cosine))
    return kept, kept**2 * (kept + 1 / kept - 1 + cosine**2)


def _compton_quantiles(mev: Floats) -> Floats:
    edges = 2 * np.linspace(0, 1, 2001) ** 2
    chances = _klein_nishina(mev, 1 - (edges[1:] + edges[:-1]) / 2)[1] * np.diff(edges)
    shares = np.linspace(0, 1, COMPTON_QUANTILES + 1)
    return np.array([np.interp(shares, np.cumsum([0, *row / row.sum()]), edges) for row in chances])


@functools.cache
def _nist() -> dict[str, Floats]:
    lines = NIST_TABLE.read_text(encoding="utf-8").splitlines()
    names, *rows = csv.reader(line for line in lines if not line.startswith("#"))
    return dict(zip(names, np.array(rows, dtype=float).T, strict=True))


def _mixtures(*pure: ArrayLike) -> Floats:
    """Return a row for each material number, given one for each entry of `ELEMENTS`."""
    numbers = (AIR, WATER, BONE, TITANIUM, STEEL)
    shares = [np.interp(range(STEEL + 1), numbers, one) for one in np.eye(len(numbers))]
    return np.tensordot(shares, np.array(pure), axes=(0, 0))


def _continuous_loss(mev: Floats) -> Floats:
    """Return the stopping power without the knock-on electrons that are followed."""
    knock_on = KNOCK_ON_MEV_PER_MM * np.log(np.maximum(mev / (2 * KNOCK_ON_MEV), 1))
    total = coefficients("collision", mev) + coefficients("radiative", mev)
    return np.asarray(total * (1 - knock_on / total[WATER]))


def _electron_rows(all_mev: Floats, all_range_mm: Floats, range_mm: Floats) -> Floats:
    mev = np.interp(range_mm, all_range_mm, all_mev)
    slowing = _continuous_loss(mev)
    deposited = 1 - coefficients("radiative", mev) / slowing
    range_rate = slowing / slowing[WATER]
    scattering = _mixtures(*(_transport_paths_per_mm(name, mev) for name in ELEMENTS))
    return np.stack([range_rate, scattering * range_mm / range_rate, deposited], axis=-1)


def _transport_paths_per_mm(material: str, mev: Floats) -> Floats:
    """Screened Rutherford scattering, with Molière's screening; Z + 1 counts the electrons too."""
    z, mass, share = np.array(ELEMENTS[material]).T[:, :, None]
    momentum2 = (mev / ELECTRON_MEV + 1) ** 2 - 1
    beta2 = momentum2 / (momentum2 + 1)
    screening = (_FINE_STRUCTURE * np.cbrt(z) / 0.885) ** 2 / (4 * momentum2)
    screening *= 1.13 + 3.76 * (_FINE_STRUCTURE * z) ** 2 / beta2
    atom_cm2 = 2 * np.pi * _ELECTRON_RADIUS_CM**2 * z * (z + 1) / (momentum2 * beta2)
    atom_cm2 *= np.log1p(1 / screening) - 1 / (1 + screening)
    return np.asarray((atom_cm2 * AVOGADRO * share / mass).sum(axis=0) / 10)


def _hinge_angles() -> Floats:
    """Tabulate the Goudsmit-Saunderson distribution for a path of `HINGE_STRENGTH`.

    Its mean cosine is then the same for every energy and material, and the rest of its shape
    depends only on the logarithm of the screening, so that one table serves all.
    """
    log_screening = 11.0  # Water near 0.8 MeV.
    order = np.arange(25)
    harmonic = np.concatenate([[0], np.cumsum(1 / order[1:])])
    moments = order * (order + 1) * (log_screening + 1 - 2 * harmonic)
    density = np.polynomial.Legendre((order + 0.5) * np.exp(-HINGE_STRENGTH * moments / moments[1]))
    cosines = np.linspace(-1, 1, 20_001)
    quantiles = (np.arange(ROWS) + 0.5) / ROWS
    cosine = np.interp(quantiles, density.integ(lbnd=-1)(cosines), cosines)
    return np.column_stack([cosine, np.sqrt(1 - cosine**2)])
