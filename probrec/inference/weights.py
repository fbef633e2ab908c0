"""A model's tree of parameters as sites of a posterior, and back."""

from typing import Any

import numpy as np
from jax.tree_util import keystr, tree_leaves_with_path, tree_map_with_path

from probrec.serving.posterior import Point, Posterior


def weight_name(site: str, path: Any) -> str:
    """The name in a posterior of one array in a model's tree of parameters."""
    return ".".join([site, *(keystr((key,), simple=True) for key in path)])


def weights_from(posterior: Posterior, site: str, template: Any, chain: int = 0) -> Any:
    """One chain's tree of parameters, in the structure of `template`."""
    return tree_map_with_path(lambda path, _: posterior[weight_name(site, path)].mean[chain], template)


def weights_as_posterior(site: str, weights: Any) -> Posterior:
    return {weight_name(site, path): Point(np.array(x)[None]) for path, x in tree_leaves_with_path(weights)}
