"""The kinds of result of this family. Serving imports them, so they load no JAX."""

import probrec.models.neighbours.scorers  # noqa: F401
