"""The tilt of the isodoses at 10 cm depth behind wedges, in a 10 x 10 cm field in water."""

import itertools
import sys

import numpy as np
from common import ROOT

sys.path.append(str(ROOT / "tests"))
from support.rt_plans import wedge_tilt_deg


def main():
    for (energy_mv, fluence), angle_deg in itertools.product(
        ((4, "STANDARD"), (6, "STANDARD"), (6, "FFF"), (10, "STANDARD"), (18, "STANDARD")), (30, 60)
    ):
        tilt = wedge_tilt_deg(angle_deg, histories=1_000_000, energy_mv=energy_mv, fluence=fluence)
        print(f"{energy_mv:2} MV {fluence:8} {angle_deg} degrees: {np.hypot(*tilt):.1f}")


if __name__ == "__main__":
    main()
