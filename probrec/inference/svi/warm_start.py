"""Where SVI starts: at the user's `init`, at a hand-written engine's warm-up, or at plain factors."""

from collections.abc import Mapping
from typing import Protocol, TypeVar, runtime_checkable

import jax
import numpy as np
import pandas as pd
from numpyro.distributions import constraints

from probrec.data.arrays import side_array
from probrec.distributions.traces import Params
from probrec.errors import InputError, check_choice
from probrec.inference.engine import FactorEngine
from probrec.inference.svi.analysis import ModelAnalysis
from probrec.inference.svi.factor_start import Start
from probrec.inference.svi.guide_params import loosely_at, params_near
from probrec.inference.weights import weights_from

_NOISE = 0.1


class HasMaskSeed(Protocol):
    """A start engine's state. SVI goes on with its seed, so both engines' dropout uses the same masks."""

    @property
    def mask_seed(self) -> jax.Array | np.uint32: ...


@runtime_checkable
class RefitsWeights(Protocol):
    """A start engine that updates the model's weights itself, in place of SVI's gradient steps."""

    def refit(self, params: Params) -> Params:
        """SVI's conjugate parameters and the weights, after one update of the weights."""


StartState = TypeVar("StartState", bound=HasMaskSeed)


def warm_up(analysis: ModelAnalysis, engine: FactorEngine[StartState], rng: np.random.Generator) -> Start:
    """From an engine with the model's own sites and weights."""
    state = engine.init(rng)
    posterior = engine.posterior(state)
    weights = {name: weights_from(posterior, name, shapes) for name, shapes in analysis.weight_shapes.items()}
    sites = {name: posterior[name] for name in analysis.sites if name in posterior}
    return Start(sites, weights, int(state.mask_seed))


def start_params(analysis: ModelAnalysis, start: Start) -> Params:
    """A conjugate site with no start begins at 1, or at 0 if it is Normal. NumPyro starts the others."""
    rng = np.random.default_rng(start.seed)
    params = dict(start.weights)
    for name, site in analysis.sites.items():
        target = start.sites.get(name)
        if target is None and name in analysis.conjugate_sites:
            # Equal factors would stay equal.
            noise = _NOISE * rng.standard_normal(site.shape) if len(site.shape) > 1 else np.zeros(())
            target = loosely_at(site, np.exp(noise) if site.is_positive else noise)
        if target is not None:
            params |= params_near(name, site, target)
    return params


def checked_init(analysis: ModelAnalysis, init: Mapping[str, object]) -> dict[str, np.ndarray]:
    """The user's first values, in the shapes of their sites and weights."""
    if not isinstance(init, Mapping):
        raise InputError('init maps sites to their first values, as in init={"beta": array}.')
    checked = {}
    for name, given in init.items():
        check_choice("site", name, [*analysis.sites, *analysis.weight_shapes])
        site = analysis.sites.get(name)
        try:
            if site is None:
                shapes = analysis.weight_shapes[name]
                checked[name] = jax.tree.map(lambda shape, x: _in_shape(x, shape.shape), shapes, given)
                continue
            checked[name] = _in_shape(_by_id(analysis, name, given), site.shape)
        except InputError:
            raise
        except (TypeError, ValueError):
            wanted = analysis.weight_shapes[name] if site is None else site.shape
            raise InputError(f"init[{name!r}] must be finite numbers that fit the shape {wanted}.") from None
        support = constraints.nonnegative if site.is_positive else site.support
        if site.family != "normal" and not np.all(support.check(checked[name])):
            raise InputError(f"init[{name!r}] has values outside the site's support, {site.support}.")
    return checked


def with_init(analysis: ModelAnalysis, start: Start, init: Mapping[str, np.ndarray]) -> Start:
    """The given values stay put at first, so that the other sites come to fit them."""
    sites = {name: loosely_at(analysis.sites[name], x) for name, x in init.items() if name in analysis.sites}
    weights = jax.device_put({name: x for name, x in init.items() if name not in analysis.sites})
    scaled = {name: power for name, power in start.scaled.items() if name not in init}
    held = start.held.union(init)
    return Start(start.sites | sites, start.weights | weights, start.seed, held, scaled, start.notes)


def gives_factors(analysis: ModelAnalysis, init: Mapping[str, np.ndarray]) -> bool:
    """Whether it starts some factors. Ours would then be in another order than the user's."""
    behind = {site for name in analysis.factorizations for site in analysis.terms[name].parents}
    return any(sum(size > 1 for size in analysis.sites[name].shape) > 1 for name in behind.intersection(init))


def _by_id(analysis: ModelAnalysis, name: str, given: object) -> object:
    side = analysis.structure.sides.get(name)
    if side is None or not isinstance(given, pd.Series | pd.DataFrame):
        return given
    owners = analysis.rows.users if side == "user" else analysis.rows.items
    return side_array(name, given, owners, owners).rows(owners, name)


def _in_shape(given: object, shape: tuple[int, ...]) -> np.ndarray:
    return np.broadcast_to(np.asarray_chkfinite(given, np.float32), shape)
