"""Choosing among models: `compare`, `tune` and experiment files."""
