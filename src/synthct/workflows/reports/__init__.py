"""Each command's report, composed from the parts in `synthct.report`."""
