"""The default guide's parameters that bring it near to given marginals."""

import jax.numpy as jnp
import numpy as np
from numpyro.distributions import biject_to

from probrec.distributions.traces import Params
from probrec.inference.svi.guide import Site, parameter
from probrec.serving.posterior import Dirichlet, Gamma, Marginal, Normal, Samples

_LOOSE_CONCENTRATION = 10.0
_LOOSE_SCALE = 0.1
_NARROW_CONCENTRATION = 1e6
_NARROW_SCALE = 1e-3
_MIN_POSITIVE = 1e-15


def params_near(name: str, site: Site, target: Marginal, chain: int = 0) -> Params:
    """NumPyro starts those that are left out, as for a target that lies outside the site's support."""
    by_role = _by_role(site, target.chains([chain]))
    dtype = jnp.result_type(float)  # that of the model's own arrays
    return {parameter(name, role): chains[0].astype(dtype) for role, chains in by_role.items()}


def loosely_at(site: Site, value: np.ndarray) -> Marginal:
    """A marginal to start from, with this mean."""
    mean = np.broadcast_to(value, site.shape).astype(np.float32)[None]
    if site.is_positive:
        concentration = np.full_like(mean, _LOOSE_CONCENTRATION)
        return Gamma(concentration, concentration / np.maximum(mean, _MIN_POSITIVE))
    if site.family == "dirichlet":
        return Dirichlet(np.maximum(mean, _MIN_POSITIVE) * _LOOSE_CONCENTRATION * mean.shape[-1])
    size = np.sqrt(np.square(mean).mean()) if mean.size else 0
    return Normal(mean, np.full_like(mean, max(_LOOSE_SCALE * size, _LOOSE_SCALE**2)))


def _by_role(site: Site, target: Marginal) -> dict[str, np.ndarray]:
    if site.is_point:
        return {"mean": target.mean}
    if site.family == "normal":
        return {
            "loc": target.mean,
            "scale": np.maximum(np.sqrt(target.variance), _NARROW_SCALE * np.abs(target.mean) + 1e-9),
        }
    if site.family == "transformed":
        return _unconstrained(site, target)
    if site.family == "dirichlet":
        narrow = np.maximum(target.mean, _MIN_POSITIVE) * _NARROW_CONCENTRATION
        return {"concentration": target.parameters.get("concentration", narrow)}

    concentration = target.parameters.get("concentration")
    if concentration is None:
        concentration = Gamma.matching(target.mean, target.variance).concentration
    mean = np.maximum(target.mean, _MIN_POSITIVE)
    if site.family == "gamma":
        return {"concentration": concentration, "mean": mean}
    return {"loc": np.log(mean) - 1 / (2 * concentration), "scale": concentration**-0.5}


def _unconstrained(site: Site, target: Marginal) -> dict[str, np.ndarray]:
    draws = np.moveaxis(target.values, -1, 0) if isinstance(target, Samples) else target.mean[None]
    unconstrained = np.asarray(biject_to(site.support).inv(draws))
    if not np.isfinite(unconstrained).all():
        return {}
    scale = unconstrained.std(0) if len(draws) > 1 else np.full_like(unconstrained[0], _LOOSE_SCALE)
    return {"loc": unconstrained.mean(0), "scale": np.maximum(scale, _NARROW_SCALE)}
