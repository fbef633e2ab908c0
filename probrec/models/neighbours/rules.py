"""The graph and co-training models follow either our tuned rules or those of their thesis."""

RULES = ("tuned", "thesis")


def context_blend_of(rule: str) -> float | None:
    """The thesis ranks by the split model alone. Otherwise a validation part chooses the blend."""
    return 0.0 if rule == "thesis" else None
