"""A declaration's new users and quick updates, by local steps."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import jax
import numpy as np

from probrec.data.interactions import Interactions
from probrec.data.model_data import ModelData, to_device
from probrec.data.requests import Request
from probrec.distributions.traces import ModelFunction
from probrec.errors import InputError
from probrec.inference.svi.analysis import ModelAnalysis
from probrec.inference.svi.apart import check_users_are_apart, needing_all_users
from probrec.inference.svi.batches import in_batches, in_round_shapes
from probrec.inference.svi.local_steps import Change, LocalSteps
from probrec.inference.svi.own_guide import is_function
from probrec.serving.abilities import Guide
from probrec.serving.posterior import Posterior
from probrec.serving.results import FactorPosterior
from probrec.sparse.counts import SparseCounts

if TYPE_CHECKING:
    from probrec.data.requests import SideValue

_FEWEST_USERS = 2  # with one, an array of all the users would broadcast, and raise no error
_MAX_CHAINS = 8  # of MCMC's draws, which take the place of chains
_EVERY_LINK = Change(0, np.ones(1, bool))

Scoring = Callable[[Posterior, Interactions], FactorPosterior]


class FoldIn:
    """Gives a result for other users. Their number is rounded up, so that few sizes are compiled."""

    def __init__(
        self,
        model: ModelFunction,
        guide: Guide,
        result: FactorPosterior,
        trained: Interactions,
        scoring: Scoring,
    ) -> None:
        self._model = model
        self._guide = guide
        self._scoring = scoring
        self._trained = trained
        self._user_sites = [site for site, side in result.sides.items() if side == "user"]
        self._posterior = result.posterior
        if result.n_chains > 2 * _MAX_CHAINS:
            kept = np.linspace(0, result.n_chains - 1, _MAX_CHAINS).astype(int)
            self._posterior = {site: q.chains(kept) for site, q in result.posterior.items()}
        self._requests = result.side_data_read
        self._whole = trained.without_counts()
        self._item_totals = trained.matrix.sum(axis=0).astype(np.float32)
        self._steps: dict[tuple[int, ...], LocalSteps] = {}

    def __call__(self, newcomers: Interactions) -> FactorPosterior:
        with needing_all_users("for new users"):
            data = self._model_data(newcomers)
            sizes = data.n_users, *(getattr(value, "n_links", 0) for value in data.side.values())
            if sizes not in self._steps:
                analysis = ModelAnalysis(self._model, newcomers, data)
                self._steps[sizes] = LocalSteps(analysis, ("user", "link"), self._posterior, self._guide)
                check_users_are_apart(analysis, "new users")
        changes = {"user": Change(0, np.ones(data.n_users, bool)), "link": _EVERY_LINK}
        posterior = self._steps[sizes].run(self._posterior, data, changes)
        real_users = np.arange(newcomers.n_users)
        return self._scoring(
            posterior | {site: posterior[site].take(real_users) for site in self._user_sites}, newcomers
        )

    def _model_data(self, newcomers: Interactions) -> ModelData:
        """With the fit's own sizes and summaries, as the model's priors may follow from those."""
        n_users = max(_FEWEST_USERS, 1 << (newcomers.n_users - 1).bit_length())
        if n_users in (self._trained.n_users, self._trained.n_items):
            n_users += 1
        rows = np.pad(np.arange(newcomers.n_users), (0, n_users - newcomers.n_users), constant_values=-1)
        ratings = self._trained.rating_summary

        def side_value(request: Request) -> "SideValue":
            if request.kind == "item":
                return self._trained.side_value(request)
            (padded,) = in_batches(newcomers.side_data.value(request), rows[None])
            return in_round_shapes(to_device(request, padded, ratings))

        (matrix,) = in_batches(newcomers.matrix, rows[None])
        counts = SparseCounts.from_scipy(matrix, None if ratings is None else ratings.levels)
        return replace(
            self._whole.resized(n_users),
            counts=in_round_shapes(replace(counts, item_totals=jax.device_put(self._item_totals))),
            side={request: side_value(request) for request in self._requests},
            source=None,
            has_new_users=True,
        )


def updated_posterior(
    model: ModelFunction,
    guide: Guide,
    result: FactorPosterior,
    data: Interactions,
    is_changed_user: np.ndarray,
    is_new_item: np.ndarray,
) -> Posterior:
    n_users, n_items = result.scorer.shape
    changes = {"user": Change(n_users, is_changed_user), "link": _EVERY_LINK}
    if is_new_item.any():
        changes["item"] = Change(n_items, is_new_item)
    model_data = replace(data.for_model(data.counts), has_new_users=data.n_users > n_users)
    with needing_all_users("for more users or items"):
        analysis = ModelAnalysis(model, data, model_data, guide if is_function(guide) else None)
        steps = LocalSteps(analysis, tuple(changes), result.posterior, guide)
    _check_users_can_move(analysis)
    return steps.run(result.posterior, analysis.data, changes)


def _check_users_can_move(analysis: ModelAnalysis) -> None:
    """Steps are taken for the users' sites alone, so anything else of their size would stay as it was."""
    shapes = {name: [site.shape] for name, site in analysis.sites.items() if name not in analysis.row_axes}
    for name, weights in analysis.weight_shapes.items():
        shapes[name] = [array.shape for array in jax.tree.leaves(weights)]
    for name in shapes:
        if any(shape[:1] == (analysis.data.n_users,) for shape in shapes[name]):
            raise InputError(f"{name!r} seems to have a row for each user, which only a refit can update.")
