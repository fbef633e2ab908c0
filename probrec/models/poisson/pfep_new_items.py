"""The factors that PFEP gives to items with no counts, from their text alone."""

import jax
import numpy as np

from probrec.data.model_data import TextData
from probrec.inference.weights import weights_from
from probrec.models.poisson.normal_items import as_point
from probrec.models.poisson.pfep_engine import ShapePrior
from probrec.models.poisson.results import WEIGHTS_SITE
from probrec.models.poisson.text_layer import Network, run_network
from probrec.models.poisson.text_prior import KnownItems
from probrec.serving.posterior import Gamma, Posterior, join_chains
from probrec.sparse.blocks import ceil_div

_MAX_LEVEL = 2.0
_MAX_COMPARED_ITEMS = 2048

_prior_shapes = jax.jit(ShapePrior.shapes)


def point_factors(network: Network, posterior: Posterior, new: TextData) -> Posterior:
    """Under the Normal prior, a new item's factors are the prior's centre."""
    outputs = _outputs(network, posterior, new)
    return join_chains([{"item_factors": as_point(centre)} for centre in outputs])


def gamma_factors(
    network: Network, prior: ShapePrior, posterior: Posterior, known: KnownItems, new: TextData
) -> Posterior:
    """The prior's shares of the median item's count, as uncertain as the known items' counts are varied."""
    used = known.used_by_total()
    totals = known.totals[used]
    compared = known.text.rows(used[:: ceil_div(len(used), _MAX_COMPARED_ITEMS)]).on_device()

    # These are chains × items × factors.
    shapes = np.asarray(_prior_shapes(prior, _outputs(network, posterior, new)))
    compared_shapes = np.asarray(_prior_shapes(prior, _outputs(network, posterior, compared)))
    exposure = posterior["user_factors"].mean.sum(1, keepdims=True)

    # Items whose text points to few factors would crowd the top of every list that they reach.
    typical_norm = np.median(_norms(compared_shapes / exposure))
    level = np.minimum(typical_norm / _norms(shapes / exposure), _MAX_LEVEL)
    shares = shapes / shapes.sum(2, keepdims=True)
    mean = shares * level[:, None] * np.float32(np.median(totals)) / exposure

    # A factor is the product of two independent unknowns: its share, and the item's popularity.
    popularity_spread = np.float32(totals.var() / totals.mean() ** 2)
    relative_variance = (1 + 1 / shapes) * (1 + popularity_spread) - 1
    return {"item_factors": Gamma.matching(mean, mean**2 * relative_variance)}


def _outputs(network: Network, posterior: Posterior, text: TextData) -> np.ndarray:
    """Chains × items × factors."""
    outputs = []
    for chain in range(posterior["user_factors"].shape[0]):
        weights = weights_from(posterior, WEIGHTS_SITE, network.first_weights, chain)
        outputs.append(run_network(network.apply, weights, text))
    return np.stack(outputs)


def _norms(factors: np.ndarray) -> np.ndarray:
    """By item: the length of its factors in all the chains together."""
    return np.sqrt(np.square(factors).sum((0, 2)))
