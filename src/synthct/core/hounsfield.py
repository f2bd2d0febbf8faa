"""Fixed points of the CT scale."""

MIN_HU = -1024.0
MAX_HU = 3071.0
AIR_HU = -1000.0
GAS_BELOW_HU = -200.0
BONE_ABOVE_HU = 250.0
