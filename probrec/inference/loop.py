"""The loop that drives every engine. It owns stopping, progress and the check for NaN."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from probrec.errors import NumericalError
from probrec.inference.posterior import Posterior, join_chains

MOST_STEPS = 2000
_PATIENCE = 3
_WHOLE_STEPS = 10
_WIDEST_WINDOW = 64

# A higher score is a better fit.
Validator = Callable[[Posterior], float]


class Engine(Protocol):
    """It may also have `usual_steps`, if it does not converge, and `objective_size`, which the tolerance is
    then a share of: the densities of point estimates can put the ELBO anywhere, even at 0.
    """

    structure: Any  # a `Structure` for a factorization of counts. Other engines have None, and a `scorer`
    window: int  # the number of steps over which the ELBO's progress shows

    def init(self, rng: np.random.Generator) -> Any:
        """A first state."""

    def advance(self, state: Any, steps: int) -> tuple[Any, jax.Array]:
        """`repeat` of the engine's step, compiled. It may reuse the given state's memory."""

    def posterior(self, state: Any) -> Posterior:
        """The state as a posterior of one chain."""


@dataclass(frozen=True)
class Stopping:
    steps: int | None
    tolerance: float
    validate: Validator | None


@dataclass(frozen=True)
class Chain:
    posterior: Posterior
    elbo: list[float]  # after each step; the last entry is the posterior's
    stopped_by: str


def run_chains(
    engine: Engine,
    rngs: list[np.random.Generator],
    stopping: Stopping,
    progress: bool,
) -> tuple[Posterior, list[list[float]], list[str]]:
    """The joined posterior, and each chain's ELBO trace and reason to stop."""
    runs, steps = [], stopping.steps
    with tqdm(total=steps and steps * len(rngs), unit="step", disable=not progress, leave=False) as bar:
        for number, rng in enumerate(rngs, 1):
            bar.set_description(f"chain {number}/{len(rngs)}")
            runs.append(_run_chain(engine, rng, stopping, bar))
    return (
        join_chains([run.posterior for run in runs]),
        [run.elbo for run in runs],
        [run.stopped_by for run in runs],
    )


def _run_chain(engine: Engine, rng: np.random.Generator, stopping: Stopping, bar: tqdm) -> Chain:
    """Take `steps` steps or, with none given, go on while the ELBO rises.

    A validator takes the ELBO's place as the judge, and the best state that it saw is kept.
    """
    steps, validate = stopping.steps, stopping.validate
    state, limit = engine.init(rng), steps or MOST_STEPS
    trace: list[float] = []  # a step learns the ELBO of the state that it starts from
    best_score, best_step, best, stopped_by = -math.inf, 0, None, None
    while not stopped_by:
        count = min(engine.window, limit - len(trace))
        state, elbos = engine.advance(state, count)
        _extend(trace, np.asarray(elbos)[:count], lambda state=state: engine.posterior(state))
        bar.set_postfix_str(f"ELBO {trace[-1]:,.0f}", refresh=False)
        bar.update(count)

        stopped_by = "steps" if len(trace) == limit else None
        if validate is not None:
            posterior = engine.posterior(state)
            if (score := validate(posterior)) > best_score:
                best_score, best_step, best = score, len(trace), posterior
            elif len(trace) - best_step >= _PATIENCE * engine.window:
                stopped_by = "validation"
        elif steps is None and _has_converged(trace, engine, stopping.tolerance):
            stopped_by = "convergence"

    last_elbo = np.asarray(engine.advance(jax.device_put(state, may_alias=False), 1)[1])[:1]
    _extend(trace, last_elbo, lambda: engine.posterior(state))
    if best is None:
        best_step, best = len(trace) - 1, engine.posterior(state)
    return Chain(best, trace[1 : best_step + 1], stopped_by)


def repeat(step: Callable[[Any], tuple[Any, jax.Array]], state: Any, steps: int) -> tuple[Any, jax.Array]:
    """Take steps on the device, and note the ELBO before each. Their number is no part of the compilation."""

    def body(index: jax.Array, carried: tuple[Any, jax.Array]) -> tuple[Any, jax.Array]:
        state, elbo = step(carried[0])
        return state, carried[1].at[index].set(elbo, mode="drop")

    return jax.lax.fori_loop(0, steps, body, (state, jnp.zeros(_WIDEST_WINDOW)))


def averaging_step(steps_taken: jax.Array) -> jax.Array:
    """The step size when each step sees other data: whole steps at first, and then a running average."""
    return 1 / (1 + jnp.maximum(steps_taken - _WHOLE_STEPS, 0) / 4)


def _extend(trace: list[float], elbos: np.ndarray, posterior: Callable[..., Posterior]) -> None:
    if not np.isfinite(elbos).all():
        step = len(trace) + np.isfinite(elbos).argmin()
        raise NumericalError(f"After step {step}, {_culprit(posterior())} became NaN or infinite.")
    trace.extend(elbos.tolist())


def _has_converged(trace: list[float], engine: Engine, tolerance: float) -> bool:
    """Whether the mean gain a step, from one window to the next, is under the tolerance of the ELBO."""
    window = engine.window
    if len(trace) < 2 * window:
        return False
    gain = np.mean(trace[-window:]) - np.mean(trace[-2 * window : -window])
    return bool(gain / window < tolerance * (getattr(engine, "objective_size", None) or abs(trace[-1])))


def _culprit(posterior: Posterior) -> str:
    broken = [
        f"the {name} of {site}"
        for site, marginal in posterior.items()
        for name, array in vars(marginal).items()
        if not np.isfinite(array).all()
    ]
    return " and ".join(broken) or "the ELBO"
