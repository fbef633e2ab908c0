"""The public functions: the only layer that joins data, models, engines and serving."""
