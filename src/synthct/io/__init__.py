"""Other programs' formats. Axis order, orientation and units are settled here."""
