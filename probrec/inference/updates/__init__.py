"""The closed-form updates. Each is written once, for fitting in JAX and for fold-in in NumPy."""

from typing import TYPE_CHECKING, TypeVar

import numpy as np

if TYPE_CHECKING:
    import jax

Array = TypeVar("Array", np.ndarray, "jax.Array")  # fitting passes JAX's arrays, and serving NumPy's
