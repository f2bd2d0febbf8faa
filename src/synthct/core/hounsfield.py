"""Fixed points of the CT scale."""

MIN_HU = -1024.0
MAX_HU = 3071.0  # The top of the usual 12-bit scale, which the networks and the metrics keep to.
MAX_EXTENDED_HU = 31743.0  # Metal goes up to here: stored from -1024, that fills 15 bits.
AIR_HU = -1000.0
GAS_BELOW_HU = -200.0
BONE_ABOVE_HU = 250.0
METAL_ABOVE_HU = 2600.0
