"""The loop that drives every engine. It owns stopping, progress and the check for NaN."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import numpy as np
from tqdm import tqdm

from probrec.errors import NumericalError
from probrec.inference.posterior import Posterior

MOST_STEPS = 2000
_PATIENCE = 3

# A higher score is a better fit.
Validator = Callable[[Posterior], float]


class Engine(Protocol):
    window: int  # the number of steps over which the ELBO's progress shows

    def init(self, rng: np.random.Generator) -> Any:
        """A first state."""

    def step(self, state: Any) -> tuple[Any, jax.Array]:
        """The next state, and the ELBO of the given one, which the step learns on its way."""

    def posterior(self, state: Any) -> Posterior:
        """The state as a posterior of one chain."""


@dataclass(frozen=True)
class Chain:
    posterior: Posterior
    elbo: np.ndarray  # after each step; the last entry is the posterior's
    stopped_by: str


def run_chain(
    engine: Engine,
    rng: np.random.Generator,
    *,
    steps: int | None,
    tolerance: float,
    validate: Validator | None,
    bar: tqdm,
) -> Chain:
    """Take `steps` steps or, with none given, go on while the ELBO rises.

    A validator takes the ELBO's place as the judge, and the best state that it saw is kept.
    """
    state, _ = engine.step(engine.init(rng))
    trace: list[float] = []
    best_score, best_state, best_step = -math.inf, state, 1
    while True:
        following, elbo = engine.step(state)
        trace.append(float(elbo))
        step = len(trace)
        if not math.isfinite(trace[-1]):
            raise NumericalError(
                f"At step {step}, {_culprit(engine.posterior(state))} became NaN or infinite."
            )
        bar.set_postfix_str(f"ELBO {trace[-1]:,.0f}", refresh=False)
        bar.update()

        stopped_by = "steps" if step == (steps or MOST_STEPS) else None
        if validate is None:
            best_state, best_step = state, step
            if steps is None and _has_converged(trace, engine.window, tolerance):
                stopped_by = "convergence"
        elif stopped_by or step % engine.window == 0:
            if (score := validate(engine.posterior(state))) > best_score:
                best_score, best_state, best_step = score, state, step
            elif step - best_step >= _PATIENCE * engine.window:
                stopped_by = "validation"
        if stopped_by:
            return Chain(engine.posterior(best_state), np.array(trace[:best_step]), stopped_by)
        state = following


def _has_converged(trace: list[float], window: int, tolerance: float) -> bool:
    """Whether the mean gain a step, from one window to the next, is under `tolerance` of the ELBO."""
    if len(trace) < 2 * window:
        return False
    gain = np.mean(trace[-window:]) - np.mean(trace[-2 * window : -window])
    return bool(gain / window < tolerance * abs(trace[-1]))


def _culprit(posterior: Posterior) -> str:
    broken = [
        f"the {name} of {site}"
        for site, marginal in posterior.items()
        for name, array in vars(marginal).items()
        if not np.isfinite(array).all()
    ]
    return " and ".join(broken) or "the ELBO"
