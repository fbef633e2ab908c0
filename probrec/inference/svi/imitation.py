"""Moving a model's sites and weights until its likelihoods' arguments are like given factors."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import biject_to, constraints

from probrec.data.model_data import ModelData
from probrec.distributions.traces import Params, Values
from probrec.inference.svi.analysis import ModelAnalysis
from probrec.inference.svi.guide import Site
from probrec.inference.svi.joint_matrix import Argument

_SITES_RATE = 0.5
_WEIGHTS_RATE = 0.02
_TINY = 1e-20


class Target(NamedTuple):
    values: np.ndarray  # rows × factors, on the scale of `Imitation.compared`
    columns: np.ndarray  # a mask of the factors that count


class Imitated(NamedTuple):
    unconstrained: Values  # by site
    sites: Values
    weights: Params
    arguments: dict[Argument, jax.Array]  # on the scale of `Imitation.compared`


class Imitation:
    """Adam on the squared errors, which for positive factors are those of their logs."""

    def __init__(self, analysis: ModelAnalysis, is_positive: bool) -> None:
        self._analysis = analysis
        self._is_positive = is_positive
        self._run = jax.jit(self._take_steps)

    def run(
        self,
        unconstrained: Mapping[str, np.ndarray],
        targets: Mapping[Argument, Target],
        steps: int,
        seed: int,
    ) -> Imitated:
        key = np.array([0, seed], np.uint32)
        return jax.device_get(self._run(dict(unconstrained), dict(targets), steps, key, self._analysis.data))

    def compared(self, factors: jax.Array | np.ndarray) -> jax.Array | np.ndarray:
        """Below a small floor the log goes on as a line, so that a negative value can rise."""
        if not self._is_positive:
            return factors
        if isinstance(factors, np.ndarray):
            return np.log(np.maximum(factors, _TINY))
        return jnp.log(jnp.maximum(factors, _TINY)) + jnp.minimum(factors, 0)

    def _take_steps(
        self,
        sites: Values,
        targets: dict[Argument, Target],
        steps: jax.Array,
        key: jax.Array,
        data: ModelData,
    ) -> Imitated:
        import optax  # it is slow to import

        analysis = self._analysis
        params = {name: x for name, x in analysis.run({}, data, key).items() if x["type"] == "param"}
        transforms = {
            name: biject_to(x["kwargs"].get("constraint", constraints.real)) for name, x in params.items()
        }
        weights = {name: jax.tree.map(transforms[name].inv, x["value"]) for name, x in params.items()}

        def evaluate(unknowns: tuple[Values, Params]) -> Imitated:
            sites, weights = unknowns
            values = {name: constrain(analysis.sites[name])(x) for name, x in sites.items()}
            weights = {name: jax.tree.map(transforms[name], x) for name, x in weights.items()}
            trace = analysis.run(values | weights, data, key)
            arguments = {x: jnp.asarray(self.compared(getattr(trace[x.site]["fn"], x.name))) for x in targets}
            return Imitated(sites, values, weights, arguments)

        def loss(unknowns: tuple[Values, Params]) -> jax.Array:
            arguments = evaluate(unknowns).arguments
            errors = [(arguments[x] - target.values) * target.columns for x, target in targets.items()]
            return sum((jnp.square(error).sum() for error in errors), jnp.zeros(()))

        adam = optax.scale_by_adam(b1=0.3, b2=0.5)  # a short memory, so that a long way is gone at full pace
        size = 1.0 if self._is_positive else _largest_size(targets)

        def step(number: jax.Array, carry: tuple[tuple[Values, Params], optax.OptState]) -> object:
            (sites, weights), state = carry
            (site_steps, weight_steps), state = adam.update(jax.grad(loss)((sites, weights)), state)
            decay = jnp.minimum(2 * (1 - number / steps), 1) ** 2
            sites = optax.tree.add_scale(sites, -_SITES_RATE * size * decay, site_steps)
            weights = optax.tree.add_scale(weights, -_WEIGHTS_RATE * decay, weight_steps)
            return (sites, weights), state

        start = sites, jax.tree.map(lambda x: jnp.asarray(x, float), weights)
        unknowns, _ = jax.lax.fori_loop(0, steps, step, (start, adam.init(start)))
        return evaluate(unknowns)


def _largest_size(targets: Mapping[Argument, Target]) -> jax.Array:
    return jnp.stack([jnp.sqrt(jnp.square(target.values).mean()) for target in targets.values()]).max()


def constrain(site: Site) -> Callable[[jax.Array], jax.Array]:
    """NumPyro's stick-breaking would lose the end of a long simplex."""
    return jax.nn.softmax if site.family == "dirichlet" else biject_to(site.support)


def unconstrained_shape(site: Site) -> tuple[int, ...]:
    return site.shape if site.family == "dirichlet" else biject_to(site.support).inverse_shape(site.shape)
