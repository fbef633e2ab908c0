"""The public functions and `Fit`. Raw ids and frames stop here; below, everything is an index."""
