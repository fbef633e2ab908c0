"""A model's tree of parameters as sites of a posterior, and back."""

from typing import TypeVar

import numpy as np
from jax.tree_util import KeyPath, keystr, tree_leaves_with_path, tree_map_with_path

from probrec.serving.posterior import Point, Posterior

Tree = TypeVar("Tree")


def weight_name(site: str, path: KeyPath) -> str:
    """The name in a posterior of one array in a model's tree of parameters."""
    keys = [keystr((key,), simple=True) for key in path]
    return ".".join([site, *keys])


def weights_from(posterior: Posterior, site: str, template: Tree, chain: int = 0) -> Tree:
    """One chain's tree of parameters, in the structure of `template`."""

    def fitted_array(path: KeyPath, _: object) -> np.ndarray:
        return posterior[weight_name(site, path)].mean[chain]

    return tree_map_with_path(fitted_array, template)


def weights_as_posterior(site: str, weights: object) -> Posterior:
    """A point estimate of one chain for each array in the tree."""
    arrays = tree_leaves_with_path(weights)
    return {weight_name(site, path): Point(np.array(array)[None]) for path, array in arrays}
