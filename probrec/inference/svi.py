"""SVI for any model: natural-gradient steps where a site is conjugate, and optax elsewhere."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import optax
from numpyro import handlers
from numpyro.infer import SVI

from probrec.data.interactions import Interactions
from probrec.inference import posterior as families
from probrec.inference.closed_forms import Moments, core
from probrec.inference.dropout import dropout as with_dropout
from probrec.inference.elbo import ClosedFormELBO, Objective, Values
from probrec.inference.guide import parameter
from probrec.inference.hpf import HPFAscent
from probrec.inference.loop import averaging_step, repeat
from probrec.inference.posterior import Posterior
from probrec.inference.structure import ARGUMENTS, Study
from probrec.models.hpf import HPF
from probrec.sparse.compiler import jit
from probrec.sparse.counts import ModelData

_SCALES = 10.0 ** np.arange(-2, 2.1, 0.5)
_MOMENT_DRAWS = 64


class State(NamedTuple):
    conjugate: Values  # the guide's parameters that take natural-gradient steps
    svi: Any  # NumPyro's state for all the others, if there are any
    steps: Any
    salt: Any


def default_optimizer() -> optax.GradientTransformation:
    """Adam, with long steps for the guide, which works in logs, and short ones for a network's weights."""

    def owners(params: Values) -> dict[str, str]:
        return {name: name.rpartition("_auto_")[2] if "_auto_" in name else "model" for name in params}

    def slowing(rate: float) -> optax.GradientTransformation:
        return optax.adam(lambda step: rate / (1 + step / 50), b2=0.9)

    rates = {"concentration": 0.2, "mean": 0.2, "loc": 0.2, "scale": 0.05}
    return optax.partition(
        {role: slowing(rate) for role, rate in rates.items()} | {"model": optax.adam(0.01)}, owners
    )


class VariantSVI:
    def __init__(self, model: Any, data: Interactions, dropout: float = 0.0, optimizer: Any = None) -> None:
        self.study = study = Study(model, data)
        self.model, self.guide, self.data, self.dropout = model, study.guide, study.data, dropout
        self.structure = study.structure
        names = [*self.guide.sites, *study.weights]
        self.updates = {name: "coordinate" if name in study.conjugate else "gradient" for name in names}
        self._has_gradients = "gradient" in self.updates.values()
        self.window = 20 if self._has_gradients else 5
        self._svi = SVI(self._svi_model, self._svi_guide, optimizer or default_optimizer(), ClosedFormELBO())
        self._start = HPFAscent(HPF(self.study.factors), data)
        self._scale: float | None = None
        self._init_svi = jax.jit(self._svi.init)
        self._advance = jit(lambda state, steps, data: repeat(partial(self._step, data), state, steps))
        self._argument_moments = jax.jit(self._estimate_argument_moments)

    def _objective(
        self, key: jax.Array, params: Values, model: Callable[..., Any], data: ModelData
    ) -> Objective:
        return Objective(key, params, partial(model, data), partial(self.guide, data))

    def _svi_model(self, data: ModelData, conjugate: Values, salt: jax.Array) -> None:
        (with_dropout(self.model, rate=self.dropout, salt=salt) if self.dropout else self.model)(data)

    def _svi_guide(self, data: ModelData, conjugate: Values, salt: jax.Array) -> None:
        handlers.block(handlers.substitute(self.guide, conjugate), hide=list(conjugate))(data)

    def params(self, state: State) -> Values:
        return state.conjugate | (self._svi.get_params(state.svi) if self._has_gradients else {})

    def init(self, rng: np.random.Generator) -> State:
        """HPF's start. It leaves open how scale is shared between users and items, so the priors decide."""
        warmed_up = self._start.init(rng)
        start = self._start.posterior(warmed_up)
        starts = partial(self._state_from, [start[name] for name in ARGUMENTS], int(warmed_up.salt))
        if self._scale is None:
            elbos = [float(self.advance(starts(scale), 2)[1][1]) for scale in _SCALES]
            self._scale = _SCALES[np.nan_to_num(elbos, nan=-np.inf).argmax()]
        return starts(self._scale)

    def _state_from(self, factors: list[Any], seed: int, scale: float) -> State:
        params: Values = {}
        for name in self.study.conjugate:
            shape = self.guide.sites[name].shape
            params |= {
                parameter(name, "concentration"): np.full(shape, 10.0),
                parameter(name, "mean"): np.ones(shape),
            }
        for carrier, q, multiplier in zip(self.study.carriers, factors, (scale, 1 / scale), strict=True):
            if carrier is not None:
                concentration, mean = q.concentration[0], q.mean[0] * multiplier
                roles = {
                    "gamma": {"concentration": concentration, "mean": mean},
                    "dirichlet": {"concentration": concentration},
                    "normal": {"loc": np.log(mean)},
                }[self.guide.sites[carrier].family]
                params |= {parameter(carrier, role): value for role, value in roles.items()}
        params = {name: value.astype(np.float32) for name, value in params.items()}
        held = [parameter(name, role) for name in self.study.conjugate for role in ("concentration", "mean")]
        conjugate, salt, svi = {name: params.pop(name) for name in held}, np.uint32(seed), None
        if self._has_gradients:
            svi = self._init_svi(
                np.array([0, seed], np.uint32), self.data, conjugate, salt, init_params=params
            )
        return jax.device_put(State(conjugate, svi, np.int32(0), salt))

    def advance(self, state: State, steps: int) -> tuple[State, jax.Array]:
        return self._advance(state, steps, self.data)

    def _step(self, data: ModelData, state: State) -> tuple[State, jax.Array]:
        salt = state.salt + state.steps.astype(jnp.uint32)
        conjugate, svi = dict(state.conjugate), state.svi
        if self._has_gradients:
            svi, loss = self._svi.update(svi, data, conjugate, salt)
        model = partial(self._svi_model, conjugate=conjugate, salt=salt)
        objective = self._objective(jax.random.key(salt), self.params(state._replace(svi=svi)), model, data)
        elbo = -loss if self._has_gradients else objective.elbo()

        # Noisy targets are averaged, though not so slowly that they lose touch with the gradient steps.
        is_noisy = self.dropout or self.study.draws_terms
        size = jnp.maximum(averaging_step(state.steps), 0.2 * self._has_gradients) if is_noisy else 1.0
        moments = dict(objective.moments)
        for name in self.study.conjugate:
            slopes = jax.grad(lambda own, name=name: objective.log_joint(moments | {name: own}, name))(
                moments[name]
            )
            old = objective.marginals[name]
            concentration = (1 - size) * old.concentration + size * jnp.maximum(1 + slopes.mean_log, 1e-6)
            rate = (1 - size) * old.rate - size * slopes.mean
            moments[name] = Moments.of(dist.Gamma(concentration, rate, validate_args=False))
            conjugate[parameter(name, "concentration")] = concentration
            conjugate[parameter(name, "mean")] = moments[name].mean
        return State(conjugate, svi, state.steps + 1, state.salt), elbo

    def posterior(self, state: State) -> Posterior:
        params = self.params(state)
        arrays = jax.tree.map(lambda x: np.asarray(x)[None], params)
        posterior: Posterior = {}
        for name, site in self.guide.sites.items():
            own = {
                role: arrays.pop(parameter(name, role), None)
                for role in ("concentration", "mean", "loc", "scale")
            }
            if site.family == "gamma":
                posterior[name] = families.Gamma(own["concentration"], own["concentration"] / own["mean"])
            elif site.family == "dirichlet":
                posterior[name] = families.Dirichlet(own["concentration"])
            else:
                posterior[name] = families.Normal(own["loc"], own["scale"])
        for path, value in jax.tree.leaves_with_path(arrays):
            posterior[jax.tree_util.keystr(path, simple=True, separator=".")] = families.Point(value)
        if not posterior.keys() >= {*self.structure.factor_sites}:
            moments = jax.device_get(self._argument_moments(params, state.salt, self.data))
            for name, (mean, square) in zip(self.structure.factor_sites, moments, strict=True):
                posterior.setdefault(name, families.Gamma.matching(mean[None], (square - mean**2)[None]))
        return posterior

    def _estimate_argument_moments(self, params: Values, salt: jax.Array, data: ModelData) -> Any:
        """E[x] and E[x²] of the likelihood's arguments: exact over a product's factors, else drawn."""

        def add_draw(totals: Any, key: jax.Array) -> tuple[Any, None]:
            return jax.tree.map(lambda total, x: total + x / _MOMENT_DRAWS, totals, one_draw(key)), None

        def one_draw(key: jax.Array) -> list[list[jax.Array]]:
            objective = self._objective(key, params, self.model, data)
            means = {name: moments.mean for name, moments in objective.moments.items()}
            roots = {name: _root_mean_square(q) for name, q in objective.marginals.items()}

            def argument(name: str, values: Values) -> jax.Array:
                is_product = objective.terms[self.study.likelihood].arguments[name].is_product
                trace = objective.run_at(values) if is_product else objective.trace
                return getattr(core(trace[self.study.likelihood]["fn"]), name)

            return [[argument(name, means), argument(name, roots) ** 2] for name in ARGUMENTS]

        zeros = [[jnp.zeros((rows, self.study.factors))] * 2 for rows in (data.n_users, data.n_items)]
        return jax.lax.scan(add_draw, zeros, jax.random.split(jax.random.key(salt), _MOMENT_DRAWS))[0]


def start_params(model: Any, data: Interactions, seed: int = 0) -> Values:
    """`init_params` for your own SVI with `AutoConjugate`. From noise it settles in a poor optimum."""
    engine = VariantSVI(model, data)
    return engine.params(engine.init(np.random.default_rng(seed).spawn(1)[0]))


def _root_mean_square(q: dist.Distribution) -> jax.Array:
    return jnp.exp(q.loc + q.variance) if isinstance(q, dist.Normal) else jnp.sqrt(q.mean**2 + q.variance)
