"""The loop that drives every engine. It owns stopping, progress, checkpoints and the check for NaN."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from probrec.errors import NumericalError
from probrec.memory import refusing_out_of_memory
from probrec.serving.posterior import Posterior, join_chains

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

    structure: Any  # a `Structure` for a factorization of counts. Other engines have None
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


@dataclass
class Progress:
    """All that a chain needs to go on."""

    state: Any
    trace: list[float] = field(
        default_factory=list
    )  # a step learns the ELBO of the state that it starts from
    stopped_by: str | None = None
    best: Posterior | None = None
    best_score: float = -math.inf
    best_step: int = 0


class Keeper(Protocol):
    def resume(self, chain: int, start: Progress, first_elbo: float) -> Progress:
        """The progress kept of this chain, or else `start`."""

    def keep(self, chain: int, progress: Progress) -> None:
        """It may pass over some, but not the last."""


@refusing_out_of_memory("The fit", "Use fewer factors, smaller batches or more devices.")
def run_chains(
    engine: Engine,
    rngs: list[np.random.Generator],
    stopping: Stopping,
    shows_bar: bool,
    keeper: Keeper | None = None,
) -> tuple[Posterior, list[list[float]], list[str]]:
    """The joined posterior, and each chain's ELBO trace and reason to stop."""
    runs, steps = [], stopping.steps
    with tqdm(total=steps and steps * len(rngs), unit="step", disable=not shows_bar, leave=False) as bar:
        for number, rng in enumerate(rngs):
            bar.set_description(f"chain {number + 1}/{len(rngs)}")
            run = Progress(engine.init(rng))
            if keeper:
                kept = keeper.resume(number, run, float(_elbo_of(engine, run.state)[0]))
                run = kept if len(kept.trace) <= (steps or MOST_STEPS) else run
                if run.stopped_by == "steps" or (steps and run.stopped_by == "convergence"):
                    run.stopped_by = "steps" if len(run.trace) == (steps or MOST_STEPS) else None
                bar.update(len(run.trace))
            while not run.stopped_by:
                _take_window(engine, run, stopping, bar)
                if keeper:
                    keeper.keep(number, run)
            runs.append(_finished(engine, run))
    posteriors, traces, reasons = map(list, zip(*runs, strict=True))
    return join_chains(posteriors), traces, reasons


def _take_window(engine: Engine, run: Progress, stopping: Stopping, bar: tqdm) -> None:
    """A chain takes `steps` steps or, with none given, goes on while the ELBO rises.

    A validator takes the ELBO's place as the judge, and the best state that it saw is kept.
    """
    limit, trace = stopping.steps or MOST_STEPS, run.trace
    count = min(engine.window - len(trace) % engine.window, limit - len(trace))
    run.state, elbos = engine.advance(run.state, count)
    _extend(trace, np.asarray(elbos)[:count], lambda: engine.posterior(run.state))
    bar.set_postfix_str(f"ELBO {trace[-1]:,.0f}", refresh=False)
    bar.update(count)

    run.stopped_by = "steps" if len(trace) == limit else None
    if stopping.validate is not None:
        posterior = engine.posterior(run.state)
        if (score := stopping.validate(posterior)) > run.best_score:
            run.best_score, run.best_step, run.best = score, len(trace), posterior
        elif len(trace) - run.best_step >= _PATIENCE * engine.window:
            run.stopped_by = "validation"
    elif stopping.steps is None and _has_converged(trace, engine, stopping.tolerance):
        run.stopped_by = "convergence"


def _finished(engine: Engine, run: Progress) -> tuple[Posterior, list[float], str | None]:
    """The last entry of the trace is the posterior's own ELBO."""
    _extend(run.trace, _elbo_of(engine, run.state), lambda: engine.posterior(run.state))
    if run.best is None:
        return engine.posterior(run.state), run.trace[1:], run.stopped_by
    return run.best, run.trace[1 : run.best_step + 1], run.stopped_by


def _elbo_of(engine: Engine, state: Any) -> np.ndarray:
    def copy(x: Any) -> Any:
        return jax.device_put(x, may_alias=False) if getattr(x, "is_fully_addressable", True) else x.copy()

    return np.asarray(engine.advance(jax.tree.map(copy, state), 1)[1])[:1]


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
