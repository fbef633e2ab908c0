"""New users and quick updates for any declaration: steps for some rows, with all else as it was fitted.

An amortised guide needs no steps. It is run on the new rows.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import numpy as np

from probrec.data.model_data import ModelData
from probrec.distributions.traces import Params
from probrec.errors import InputError, NumericalError
from probrec.inference.svi import own_guide
from probrec.inference.svi.analysis import ModelAnalysis
from probrec.inference.svi.guide import Site
from probrec.inference.svi.guide_params import loosely_at, params_near
from probrec.inference.svi.posterior_builder import PosteriorBuilder
from probrec.inference.svi.steps import Steps
from probrec.inference.weights import weight_name, weights_from
from probrec.serving.posterior import Marginal, Normal, Posterior, join_chains

_COORDINATE_STEPS = 20
_GRADIENT_STEPS = 200
_UPDATE_SHORTFALL = 2  # an update's steps pass over all the data, so it takes this many times fewer


class Change(NamedTuple):
    """For one side: how many of its first rows are those of the posterior, and which rows may move."""

    n_kept: int
    is_moving: np.ndarray


Changes = Mapping[str, Change]  # by side. The sites of any other side stay as they are


class LocalSteps:
    """It is compiled for the sizes of its analysis, and serves any data of those sizes."""

    def __init__(
        self,
        analysis: ModelAnalysis,
        sides: tuple[str, ...],
        posterior: Posterior,
        guide: Callable[..., object] | None,
    ) -> None:
        self.analysis = analysis
        self._local_sites = [name for name, (side, _) in analysis.row_axes.items() if side in sides]
        is_signed = tuple(posterior[site].family != "gamma" for site in analysis.structure.factor_sites)
        self._guide_shapes = _saved_amortised_weights(guide, analysis.data, posterior)
        self._steps = None
        if guide is not None and self._guide_shapes is not None:
            self._builder = PosteriorBuilder(analysis, guide, self._guide_shapes, True, is_signed)
            return

        conjugate = [name for name in analysis.conjugate_sites if name in self._local_sites]
        optimizer = None
        if len(conjugate) < len(self._local_sites):
            from probrec.inference.svi.optimizer import default_optimizer  # optax is slow to import

            optimizer = default_optimizer(analysis, (), is_signed=is_signed)
        self._n_steps = _COORDINATE_STEPS if optimizer is None else _GRADIENT_STEPS
        shared = [name for name in analysis.sites if name not in self._local_sites]
        fixed = [name for site in shared for name in self._shared_params(site, posterior, 0)]
        self._steps = Steps(analysis, analysis.guide, conjugate, [*fixed, *analysis.weight_shapes], optimizer)
        self._builder = PosteriorBuilder(analysis, analysis.guide, is_signed=is_signed)

    def run(self, posterior: Posterior, data: ModelData, changes: Changes) -> Posterior:
        """The posterior with the rows of `data`, which are the kept ones and then any new ones."""
        n_chains = next(iter(posterior.values())).shape[0]
        found = join_chains([self._run_chain(posterior, chain, data, changes) for chain in range(n_chains)])
        for name, q in found.items():
            if not all(np.isfinite(array).all() for array in q.parameters.values()):
                raise NumericalError(f"For these rows, {name} became NaN or infinite.")
        return posterior | {name: self._merged(name, posterior, q, changes) for name, q in found.items()}

    def _run_chain(self, posterior: Posterior, chain: int, data: ModelData, changes: Changes) -> Posterior:
        shapes = self.analysis.weight_shapes | (self._guide_shapes or {})
        params = {name: _weights(posterior, name, template, chain) for name, template in shapes.items()}
        if self._steps is None:
            return self._builder.posterior(params, jax.device_put(np.uint32(chain)), data)

        moving = {}
        for name, site in self.analysis.sites.items():
            if name not in self._local_sites:
                params |= self._shared_params(name, posterior, chain)
                continue
            side, axis = self.analysis.row_axes[name]
            params |= _local_params(name, site, axis, posterior[name].chains([chain]), changes[side].n_kept)
            moving[name] = np.expand_dims(
                changes[side].is_moving, [x for x in range(len(site.shape)) if x != axis]
            )
        state = self._steps.first_state(params, chain, data)
        n_steps = self._n_steps // _UPDATE_SHORTFALL if changes["user"].n_kept else self._n_steps
        state = self._steps.advance_without_elbo(state, n_steps, data, moving)
        return self._builder.posterior(self._steps.params(state), state.mask_seed, data)

    def _shared_params(self, name: str, posterior: Posterior, chain: int) -> Params:
        site = self.analysis.sites[name]
        if name not in posterior or posterior[name].mean.shape[1:] != site.shape:
            raise _changed_shape(name)
        return params_near(name, site, posterior[name], chain)

    def _merged(self, name: str, posterior: Posterior, new: Marginal, changes: Changes) -> Marginal:
        """What did not move keeps its very numbers, and not their estimate from other draws."""
        side = self.analysis.structure.sides.get(name)
        is_local = name in self._local_sites or name == self.analysis.argument_site("extra_weights")
        if name not in posterior or (is_local and side is None):
            return new
        if side is None or side not in changes:
            return posterior[name]
        n_kept, is_moving = changes[side]
        still = np.flatnonzero(~is_moving[:n_kept])
        if type(new) is type(posterior[name]):
            for role, array in new.parameters.items():
                array[:, still] = posterior[name].parameters[role][:, still]
        return new


def _local_params(name: str, site: Site, axis: int, old: Marginal, n_kept: int) -> Params:
    """The kept rows as they were, and new ones loosely at the old ones' mean."""
    old_shape = old.mean.shape[1:]
    if np.delete(old_shape, axis).tolist() != np.delete(site.shape, axis).tolist():
        raise _changed_shape(name)
    typical = loosely_at(site, old.mean[0].mean(axis, keepdims=True))
    if isinstance(typical, Normal) and site.family == "normal":
        scale = np.sqrt(old.variance.mean(axis + 1, keepdims=True))
        typical = Normal(typical.mean, np.maximum(typical.scale, scale))
    params = params_near(name, site, typical)
    if n_kept:
        kept = (slice(None),) * axis + (slice(n_kept),)
        for key, values in params_near(name, site._replace(shape=old_shape), old).items():
            rows = np.array(params[key])
            rows[kept] = values[kept]
            params[key] = jax.device_put(rows)
    return params


def _weights(posterior: Posterior, name: str, template: jax.Array, chain: int) -> jax.Array:
    weights = weights_from(posterior, name, template, chain)
    if jax.tree.map(np.shape, weights) != jax.tree.map(np.shape, template):
        raise _changed_shape(name)
    return weights


def _saved_amortised_weights(
    guide: Callable[..., object] | None, data: ModelData, posterior: Posterior
) -> Params | None:
    """The shapes of the guide's parameters, if it is amortised and has none for single users."""
    if guide is None or not own_guide.is_amortised(guide, data):
        return None
    shapes = own_guide.param_shapes(guide, data)
    for name, template in shapes.items():
        for path, leaf in jax.tree.leaves_with_path(template):
            saved = posterior.get(weight_name(name, path))
            if saved is None or saved.shape[1:] != leaf.shape:
                return None
    return shapes


def _changed_shape(name: str) -> InputError:
    return InputError(f"For these rows {name!r} has another shape than in the fit, so they need a refit.")
