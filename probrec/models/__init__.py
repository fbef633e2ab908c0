"""The zoo. A model is a frozen set of settings; a generative one is also a NumPyro function.

The models import JAX, and serving imports their families' results, so each name here loads on first use.
"""

from typing import Any


def __getattr__(name: str) -> Any:
    if name[0].isupper() or name in ("make_model", "__all__"):  # any other name is a submodule's
        from probrec.models import registry

        if name == "__all__":
            return list(registry.PUBLIC)
        if name in registry.PUBLIC:
            return registry.PUBLIC[name]
    raise AttributeError(f"module 'probrec.models' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__getattr__("__all__"))
