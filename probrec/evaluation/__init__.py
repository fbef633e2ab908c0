"""Metrics, and the protocol that applies them to held-out rows."""
