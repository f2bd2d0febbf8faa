"""The Monte Carlo engine beside EGSnrc's published rate, and gamma beside pymedphys."""

from depth_dose import PHANTOMS, depth_dose

from timing import gamma
from timing.running import figure, print_header, print_row

HISTORIES = 2_000_000
# Given with the reference curves, and measured on another AMD EPYC machine.
EGSNRC_PER_CPU_SECOND = {"2MeV": 129_000, "6MV": 138_000}


def main():
    print_header("Histories per CPU second", "synthct", "EGSnrc, on another machine", "Ratio")
    for beam, theirs in EGSNRC_PER_CPU_SECOND.items():
        _, ours = depth_dose(beam, PHANTOMS["water"], "water", 0.35, HISTORIES, splitting=1)
        cells = figure(round(ours, -4)), figure(theirs), figure(ours / theirs)
        print_row(f"{beam} in water at 0.35 T", *cells)
    gamma.main()
