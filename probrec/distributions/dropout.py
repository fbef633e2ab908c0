"""Dropout as a NumPyro handler."""

from collections.abc import Callable
from typing import Any

import jax
from numpyro.primitives import Messenger

from probrec.sparse.counts import SparseCounts


class dropout(Messenger):
    """Leave a share `rate` of the observed non-zeros out of a model, and scale up the rest.

    The integer `salt` picks them; give another at each step.
    It spares a site with `infer={"dropout": False}`.
    """

    def __init__(self, fn: Callable[..., Any] | None = None, *, rate: float, salt: jax.Array | int) -> None:
        super().__init__(fn)
        self.rate, self.mask_seed = rate, salt

    def process_message(self, message: dict[str, Any]) -> None:
        is_counts = message["type"] == "sample" and isinstance(message["value"], SparseCounts)
        if is_counts and message["infer"].get("dropout", True):
            message["value"] = message["value"].thinned(self.rate, self.mask_seed)
