"""Serving users who were not in the training data: which models can, and how."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from probrec.api.fields import FitFields, sites_scorer
from probrec.errors import InputError
from probrec.models import (
    CTMP,
    EASE,
    HPF,
    LDA,
    MF,
    PFEP,
    PLSA,
    WMF,
    Bias,
    ConvMF,
    GraphItem,
    ItemKNN,
    Popular,
    ProfileDNN,
    SkipGram,
    TextAutoencoder,
)
from probrec.models.gaussian.results import RidgeFolder
from probrec.models.neighbours.scorers import NeighbourScorer
from probrec.models.poisson.results import GammaFolder, TopicFolder
from probrec.serving.histories import as_matrix
from probrec.serving.host_scorers import ProductScorer
from probrec.serving.posterior import Posterior
from probrec.serving.scorers import FactorScorer
from probrec.sparse.csr import as_ones

# Histories → a scorer of those users, and if asked the posterior with their rows in place of the old ones
Fold = Callable[[Any, bool], tuple[Any, Posterior]]

_FOLDERS: dict[type, Any] = {
    **dict.fromkeys((HPF, PFEP, CTMP), GammaFolder),
    **dict.fromkeys((LDA, PLSA), TopicFolder),
    **dict.fromkeys((WMF, MF, Bias, ConvMF), RidgeFolder),
}


def folder_of(fit: FitFields) -> Any:
    """By exact type, as a variant has other priors. None if the model has no such updates."""
    if type(fit.model) not in _FOLDERS or getattr(fit.model, "likelihood", "poisson") != "poisson":
        return None
    if "guide" in fit.training.options or any(
        q.family in ("draws", "samples") for q in fit.posterior.values()
    ):
        return None
    if fit.structure and any(fit.posterior[site].family != "gamma" for site in fit.structure.factor_sites):
        return None
    return _FOLDERS[type(fit.model)](fit.model, fit.posterior)


def folding(fit: FitFields) -> Fold:
    folder = folder_of(fit)
    if isinstance(fit.model, ProfileDNN | TextAutoencoder | SkipGram):
        from probrec.models.neural.results import NetworkFolder  # Flax is slow to import

        folder = NetworkFolder(fit.model, fit.posterior)
    if folder is not None:
        is_product = fit.structure is not None or isinstance(fit.model, WMF)

        def fold(values: Any, with_posterior: bool) -> tuple[Any, Posterior]:
            if is_product and not with_posterior:  # the item side is ready, and slow to make again
                users = folder.means(values).swapaxes(0, 1)
                return FactorScorer(users.reshape(len(users), -1), fit.scorer.item_factors), {}
            posterior = fit.posterior | folder.fold(values)
            return sites_scorer(fit.model, posterior, fit.structure), posterior

        return fold
    if not isinstance(fit.model, Popular | EASE | ItemKNN | GraphItem):
        raise InputError(
            f"This {fit.training.model} cannot serve a new user from their history. Add their rows with "
            "update, or use a model that can, such as hpf, wmf or ease."
        )
    return lambda values, _: (_with_rows(fit, as_matrix(values, len(fit.items))), {})


def _with_rows(fit: FitFields, values: sp.csr_array) -> Any:
    """For the models that weigh a user's items."""
    scorer, used = fit.scorer, as_ones(values)
    if isinstance(fit.model, Popular):
        return replace(scorer, user_factors=np.ones((used.shape[0], 1), np.float32))
    if isinstance(fit.model, GraphItem):
        return replace(scorer, values=values, ratings=None)
    lists = scorer.lists if isinstance(scorer, NeighbourScorer) else scorer
    if lists.added is None:
        return replace(lists, left=used)
    # EASE's dual: x P = (x − x Xᵀ (XXᵀ + λ)⁻¹ X) / λ, and `right` is −X / diag P.
    ridge, inverse_diagonal = np.float32(fit.model.regularization), -lists.right.min(axis=0).toarray()
    left = (used @ lists.added.T) @ lists.left / -ridge
    return ProductScorer(
        left, lists.right, used.multiply((1 - inverse_diagonal / ridge) * (inverse_diagonal > 0)).tocsr()
    )
