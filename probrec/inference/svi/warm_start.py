"""SVI starts where a hand-written engine's warm-up ends. From noise it would settle in a poor optimum."""

from typing import NamedTuple, Protocol, TypeVar, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np

from probrec.distributions.traces import Params
from probrec.inference.engine import FactorEngine
from probrec.inference.svi.analysis import ModelAnalysis
from probrec.inference.svi.guide import Site, parameter
from probrec.inference.weights import weights_from
from probrec.serving.posterior import Gamma, Marginal, Posterior, Structure, marginal

_DEFAULT_CONCENTRATION = 10.0  # of a conjugate site that the warm-up lacks. Its mean starts at 1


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


class WarmUp(NamedTuple):
    """Where a hand-written engine's chain begins."""

    posterior: Posterior
    structure: Structure
    mask_seed: int


def warm_up(engine: FactorEngine[StartState], rng: np.random.Generator) -> WarmUp:
    state = engine.init(rng)
    return WarmUp(engine.posterior(state), engine.structure, int(state.mask_seed))


def params_from_sites(analysis: ModelAnalysis, start: WarmUp) -> Params:
    """The first parameters, from the warm-up of an engine with the model's own sites and weights."""
    weights = {
        name: weights_from(start.posterior, name, shapes) for name, shapes in analysis.weight_shapes.items()
    }
    return weights | _guide_params(analysis, start.posterior)


def params_from_factors(analysis: ModelAnalysis, start: WarmUp, user_scale: np.float64) -> Params:
    """The first parameters, from another model's factors. The items' are scaled down as the users' are up."""
    targets: Posterior = {}
    scales = (user_scale, 1 / user_scale)
    for source, site, scale in zip(
        analysis.factor_sources, start.structure.factor_sites, scales, strict=True
    ):
        if source.latent_site is not None:
            factors = marginal(start.posterior, site, Gamma)
            targets[source.latent_site] = Gamma(factors.concentration, factors.rate / scale)
    return _guide_params(analysis, targets)


def _guide_params(analysis: ModelAnalysis, targets: Posterior) -> Params:
    """The parameters that bring the guide near to these marginals. NumPyro starts those that are left out."""
    dtype = jnp.result_type(float)  # that of the model's own arrays
    params = {}
    for name, site in analysis.sites.items():
        if name in targets:
            target = targets[name]
        elif name in analysis.conjugate_sites:
            concentration = np.full((1, *site.shape), _DEFAULT_CONCENTRATION)
            target = Gamma(concentration, rate=concentration)
        else:
            continue
        for role, chains in _site_params(site, target).items():
            params[parameter(name, role)] = chains[0].astype(dtype)
    return params


def _site_params(site: Site, target: Marginal) -> dict[str, np.ndarray]:
    """By role. A Normal site is taken to be the log of its target."""
    if site.is_point:
        return {"mean": target.mean}
    if site.family == "normal":
        return {"loc": np.log(target.mean)}
    if site.family == "gamma":
        return {"concentration": target.parameters["concentration"], "mean": target.mean}
    if site.family == "dirichlet":
        return {"concentration": target.parameters["concentration"]}
    return {}
