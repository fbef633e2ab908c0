"""The graph and co-training models follow either our tuned rules or those of their thesis."""

RULES = ("tuned", "thesis")
