"""Counts under a fit: its likelihood at the fitted parameters, and its model run afresh."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers

from probrec.distributions.likelihoods import ARGUMENTS, LIKELIHOODS, Factorization, FactorLikelihood
from probrec.inference.svi.guide import is_latent
from probrec.inference.weights import weights_from
from probrec.serving.posterior import Posterior, Structure
from probrec.sparse.counts import ModelData

# (user factors, item factors) → the distribution of the counts
Likelihood = Callable[[Any, Any], FactorLikelihood]
Declaration = Callable[[ModelData], Any]

_RATE_RANGE = 1e-30, 1e9


def fitted_likelihood(
    posterior: Posterior, structure: Structure, model: Declaration | None, data: Callable[[], ModelData]
) -> Likelihood | None:
    """Its other parameters stay at their posterior means. A custom family is known only to its model."""
    if likelihood := LIKELIHOODS.get(structure.likelihood):
        names = [name for name in likelihood.arg_constraints if name not in ARGUMENTS]
        return partial(likelihood, **{n: posterior[f"{structure.observed}.{n}"].mean.mean() for n in names})
    if model is None:
        return None

    def mean(message: dict[str, Any]) -> Any:
        return posterior[message["name"]].mean.mean(0) if is_latent(message) else None

    trace = _run(model, data(), posterior, structure, jax.random.key(0), mean)
    return partial(Factorization, family=trace[structure.observed]["fn"].family)


def prior_draws(
    model: Declaration,
    data: ModelData,
    posterior: Posterior,
    structure: Structure,
    rows: dict[str, np.ndarray],
    keys: jax.Array,
) -> dict[str, np.ndarray]:
    """These rows of every site, with "pair_rate" and "counts". Weights and topics stay as fitted."""

    def is_drawn(message: dict[str, Any]) -> bool:
        return is_latent(message) and (
            message["name"] in structure.sides or not message["infer"].get("point")
        )

    def shared_point(message: dict[str, Any]) -> Any:
        return posterior[message["name"]].mean[0] if is_latent(message) and not is_drawn(message) else None

    def draw(key: jax.Array) -> dict[str, jax.Array]:
        model_key, counts_key = jax.random.split(key)
        trace = _run(model, data, posterior, structure, model_key, shared_point)
        likelihood = trace.pop(structure.observed)["fn"]
        values = {name: message["value"] for name, message in trace.items() if is_drawn(message)}
        values |= {s: getattr(likelihood, a) for s, a in zip(structure.factor_sites, ARGUMENTS, strict=True)}
        values |= {
            name: x[rows[structure.sides[name]]] for name, x in values.items() if name in structure.sides
        }
        rate = pair_rates(*(values[site] for site in structure.factor_sites))
        return values | {"pair_rate": rate, "counts": likelihood.pair(rate).sample(counts_key)}

    return jax.device_get(jax.jit(lambda keys: jax.lax.map(draw, keys))(keys))


def pair_rates(theta: Any, beta: Any) -> jax.Array:
    return jnp.clip(jnp.matmul(theta, beta.swapaxes(-1, -2), precision="highest"), *_RATE_RANGE)


def _run(
    model: Declaration,
    data: ModelData,
    posterior: Posterior,
    structure: Structure,
    key: jax.Array,
    fixed: Callable[[dict[str, Any]], Any],
) -> dict[str, Any]:
    def value(message: dict[str, Any]) -> Any:
        if message["type"] == "param" and message["args"][0] is not None:
            return weights_from(posterior, message["name"], message["args"][0])
        return 0 if message["name"] == structure.observed else fixed(message)  # the whole matrix is not drawn

    return handlers.trace(handlers.substitute(handlers.seed(model, key), substitute_fn=value)).get_trace(data)
