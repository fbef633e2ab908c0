"""New users and new rows for the Poisson and topic models, with all else held as it is."""

from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from probrec.models import HPF, PFEP
from probrec.models.topics.lda_engine import topic_sites, user_topic_sites
from probrec.serving.histories import padded
from probrec.serving.posterior import Dirichlet, Gamma, Posterior
from probrec.sparse.blocks import map_blocks, row_blocks

_FOLDING_STEPS = 5
_ABSORBING_STEPS = 3
_TINY = np.float32(1e-30)


class CountFolder:
    """A factor's posterior shape is its prior's plus its share of the counts. Axis 0 is the chain."""

    prior_shape: np.float32
    weights: np.ndarray  # by item and factor: its mean, over a typical user's rate

    def __init__(self, model: Any, posterior: Posterior) -> None:
        self.model, self.posterior = model, posterior

    def rates(self, shapes: np.ndarray) -> Any:
        """What divides the users' shapes to give their factors."""
        raise NotImplementedError

    def user_sites(self, shapes: np.ndarray, rates: Any) -> Posterior:
        raise NotImplementedError

    def fold(self, values: Any) -> Posterior:
        shapes = self._shapes(values)
        return self.user_sites(shapes, self.rates(shapes))

    def means(self, values: Any) -> np.ndarray:
        """Of the user factors alone."""
        shapes = self._shapes(values)
        return shapes / self.rates(shapes)

    def _shapes(self, values: Any) -> np.ndarray:
        """Counts are shared out by the factors' means, as in the engines' warm-up."""
        chains, _, factors = self.weights.shape
        shapes = np.empty((chains, len(values.indptr) - 1, factors), np.float32)
        for rows, items, counts, _ in padded(values, chains * factors):
            beta, counts = self.weights.take(items, 1), counts[:, None]
            across, shape = beta.mT, counts @ beta + self.prior_shape
            for _ in range(_FOLDING_STEPS):
                shape *= (counts / (shape @ across)) @ beta
                shape += self.prior_shape
            shapes[:, rows] = shape[:, :, 0]
        return shapes


def _share_out(
    new: sp.csr_array, shapes: tuple[np.ndarray, np.ndarray], rates: tuple[Any, Any], priors: tuple[Any, Any]
) -> None:
    """Add the new counts to their users' and items' shapes, by factor. The old counts keep their shares.

    A return is a negative count. It takes no shape below its prior's.
    """
    pairs, (chains, _, factors) = new.tocoo(), shapes[0].shape

    def add(entries: np.ndarray, chain: int) -> None:
        sides = [
            _Side(x[entries], shape[chain], rate[chain])
            for x, shape, rate in zip(pairs.coords, shapes, rates, strict=True)
        ]
        scale, shares = 1 / (sides[0].rates * sides[1].rates), None
        for _ in range(_ABSORBING_STEPS):
            shares = sides[0].shapes_beside(shares) * sides[1].shapes_beside(shares) * scale
            shares *= (pairs.data[entries] / (shares @ np.ones(factors, np.float32) + _TINY))[:, None]
        for side, shape, prior in zip(sides, shapes, priors, strict=True):
            shape[chain, side.rows] = np.maximum(shape[chain, side.rows] + side.sums @ shares, prior or _TINY)

    for entries in row_blocks(np.arange(new.nnz), factors):
        map_blocks(partial(add, entries), range(chains))


class _Side:
    """The user, or the item, of each of some new entries."""

    def __init__(self, owners: np.ndarray, shapes: np.ndarray, rates: np.ndarray) -> None:
        self.rows, self._places = np.unique(owners, return_inverse=True)
        entries = np.ones(len(owners), np.float32), (self._places, np.arange(len(owners)))
        self.sums = sp.csr_array(entries, (len(self.rows), len(owners)))
        self._shapes, self.rates = shapes[owners], np.broadcast_to(rates, shapes.shape)[owners]

    def shapes_beside(self, shares: np.ndarray | None) -> np.ndarray:
        """With the shares of the owner's other new entries."""
        if shares is None:
            return self._shapes
        return self._shapes + np.maximum((self.sums @ shares)[self._places] - shares, 0)


class GammaFolder(CountFolder):
    """For HPF, PFEP and CTMP."""

    def __init__(self, model: Any, posterior: Posterior) -> None:
        super().__init__(model, posterior)
        self.prior_shape, self._rate_shape = (
            np.float32(model.user_shape),
            getattr(model, "rate_shape", HPF.rate_shape),
        )
        self._exposure = posterior["item_factors"].mean.sum(1, keepdims=True)
        self._usual_rates = self._exposure + np.float32(model.mean_user_rate)
        if "user_rate" in posterior:
            self._usual_rates = self._exposure + posterior["user_rate"].mean.mean(1)[:, None, None]
            self._user_rate_shape = posterior["user_rate"].concentration[0, 0]
            self._user_rate_rate = np.float32(self._rate_shape / model.mean_user_rate)

    @cached_property
    def weights(self) -> np.ndarray:  # type: ignore[override]
        return self.posterior["item_factors"].mean / self._usual_rates

    def rates(self, shapes: np.ndarray) -> Any:
        if "user_rate" not in self.posterior:
            return self._usual_rates
        totals = (shapes / self._usual_rates).sum(2, keepdims=True)
        return self._exposure + self._user_rate_shape / (self._user_rate_rate + totals)

    def _row_rate(self, side: str, means: np.ndarray) -> Gamma:
        rate = np.float32(self._rate_shape / getattr(self.model, f"mean_{side}_rate")) + means.sum(2)
        return Gamma(np.full_like(rate, self.posterior[f"{side}_rate"].concentration[0, 0]), rate)

    def user_sites(self, shapes: np.ndarray, rates: Any) -> Posterior:
        sites = {"user_factors": Gamma(shapes, rates + np.zeros_like(shapes))}
        return sites | (
            {"user_rate": self._row_rate("user", shapes / rates)} if "user_rate" in self.posterior else {}
        )

    def absorb(self, old: sp.csr_array, merged: sp.csr_array, changed: sp.csr_array) -> Posterior:
        """The matrices have the larger shape."""
        theta, beta = (self.posterior[f"{side}_factors"] for side in ("user", "item"))
        (n_users, n_items), item_shape = merged.shape, getattr(self.model, "item_shape", None)
        users, user_rates = (
            _grown(theta.concentration, n_users, self.prior_shape),
            _grown(theta.rate, n_users),
        )
        items, item_rates = _grown(beta.concentration, n_items, item_shape), _grown(beta.rate, n_items)
        _share_out(merged - old, (users, items), (user_rates, item_rates), (self.prior_shape, item_shape))
        sites = self.user_sites(users, self.rates(users))
        if getattr(self.model, "prior", "gamma") != "gamma" or "item_topics" in self.posterior:
            return self.posterior | sites  # their items are points, which a few counts hardly move
        exposure = sites["user_factors"].mean.sum(1, keepdims=True)
        row_rate: Any = np.float32(self.model.mean_item_rate)
        if "item_rate" in self.posterior:
            before = _grown(self.posterior["item_rate"].mean, n_items)[..., None]
            sites["item_rate"] = self._row_rate("item", items / (exposure + before))
            row_rate = sites["item_rate"].mean[..., None]
        rates = exposure + row_rate + np.zeros_like(items)
        if isinstance(self.model, PFEP):  # an item with no rows keeps the level that its text gave it
            rates = np.where(merged.sum(axis=0)[:, None] == 0, item_rates, rates)
        return self.posterior | sites | {"item_factors": Gamma(items, rates)}


class TopicFolder(CountFolder):
    """For LDA and pLSA."""

    def __init__(self, model: Any, posterior: Posterior) -> None:
        super().__init__(model, posterior)
        self.prior_shape = np.float32(getattr(model, "alpha", 1e-8))

    @cached_property
    def weights(self) -> np.ndarray:  # type: ignore[override]
        return np.ascontiguousarray(self.posterior["topics"].mean.mT) + _TINY

    def rates(self, shapes: np.ndarray) -> Any:
        totals = shapes.sum(2, keepdims=True)
        return totals / np.maximum(totals - self.prior_shape * shapes.shape[2], 1)

    def user_sites(self, shapes: np.ndarray, rates: Any) -> Posterior:
        lengths = (shapes[0] - self.prior_shape).sum(1)
        return user_topic_sites(shapes, lengths, not isinstance(self.posterior["topics"], Dirichlet))

    def absorb(self, old: sp.csr_array, merged: sp.csr_array, changed: sp.csr_array) -> Posterior:
        users = _grown(self.posterior["user_topics"].concentration, old.shape[0], self.prior_shape)
        items = _grown(self.posterior["topics"].concentration.mT, old.shape[1], self.model.eta)
        rates = np.ones(len(users), np.float32), items.sum(1)
        _share_out(merged - old, (users, items), rates, (self.prior_shape, self.model.eta))
        return self.user_sites(users, None) | topic_sites(items, False)


def _grown(array: np.ndarray, rows: int, value: Any = None) -> np.ndarray:
    """With more rows, of this value or else of the mean."""
    more = np.empty((len(array), rows - array.shape[1], *array.shape[2:]), np.float32)
    more[:] = array.mean(1, keepdims=True) if value is None else value
    return np.concatenate([array, more], axis=1)
