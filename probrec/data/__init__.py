"""Interactions with raw ids: reading, splitting, writing, and ready-made data sets."""
