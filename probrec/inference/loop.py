"""The loop that drives every engine. It owns stopping, progress, checkpoints and the check for NaN."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from probrec.errors import NumericalError
from probrec.inference.checkpoints import Checkpointer, Progress
from probrec.inference.engine import Engine, State
from probrec.memory import refusing_out_of_memory
from probrec.serving.posterior import Posterior, join_chains

MAX_STEPS = 2000
_PATIENCE = 3  # windows without a better validation score

Validator = Callable[[Posterior], float]  # a higher score is a better fit


@dataclass(frozen=True)
class Stopping:
    """A chain takes `steps` steps or, with none given, goes on while the objective rises.

    A validator takes the objective's place as the judge, and the best state that it saw is kept.
    """

    steps: int | None
    tolerance: float
    validate: Validator | None = None

    @property
    def max_steps(self) -> int:
        return self.steps or MAX_STEPS


class Chains(NamedTuple):
    posterior: Posterior
    objective: list[list[float]]  # by chain and step
    stopped_by: list[str]


@refusing_out_of_memory("The fit", "Use fewer factors, smaller batches or more devices.")
def run_chains(
    engine: Engine[State],
    rngs: list[np.random.Generator],
    stopping: Stopping,
    shows_bar: bool,
    checkpointer: Checkpointer | None = None,
) -> Chains:
    posteriors: list[Posterior] = []
    objective: list[list[float]] = []
    stopped_by: list[str] = []
    total_steps = None if stopping.steps is None else stopping.steps * len(rngs)
    with tqdm(total=total_steps, unit="step", disable=not shows_bar, leave=False) as bar:
        for number, rng in enumerate(rngs):
            bar.set_description(f"chain {number + 1}/{len(rngs)}")
            chain = _Chain(engine, stopping, bar, Progress(engine.init(rng)))
            if checkpointer is not None:
                chain.resume(checkpointer.restore(number, chain.progress, chain.current_objective()))
            while chain.progress.stopped_by is None:
                chain.take_window()
                if checkpointer is not None:
                    checkpointer.save(number, chain.progress)
            posterior, trace = chain.finish()
            posteriors.append(posterior)
            objective.append(trace)
            stopped_by.append(chain.progress.stopped_by)
    return Chains(join_chains(posteriors), objective, stopped_by)


@dataclass
class _Chain(Generic[State]):
    engine: Engine[State]
    stopping: Stopping
    bar: tqdm
    progress: Progress[State]

    def resume(self, saved: Progress[State]) -> None:
        """A saved chain goes on if it stopped for a reason that no longer holds."""
        steps_taken = len(saved.trace)
        if steps_taken > self.stopping.max_steps:
            return
        ignores_convergence = self.stopping.steps is not None and saved.stopped_by == "convergence"
        if saved.stopped_by == "steps" or ignores_convergence:
            saved.stopped_by = "steps" if steps_taken == self.stopping.max_steps else None
        self.progress = saved
        self.bar.update(steps_taken)

    def take_window(self) -> None:
        progress = self.progress
        window = self.engine.window
        steps_taken = len(progress.trace)
        steps = min(window - steps_taken % window, self.stopping.max_steps - steps_taken)
        progress.state, objectives = self.engine.advance(progress.state, steps)
        self._record(np.asarray(objectives)[:steps])
        self.bar.set_postfix_str(f"{self.engine.objective_name} {progress.trace[-1]:,.0f}", refresh=False)
        self.bar.update(steps)

        if len(progress.trace) == self.stopping.max_steps:
            progress.stopped_by = "steps"
        if self.stopping.validate is not None:
            self._validate(self.stopping.validate)
        elif self.stopping.steps is None and self._has_converged():
            progress.stopped_by = "convergence"

    def finish(self) -> tuple[Posterior, list[float]]:
        """The posterior, and the objective after each step up to the posterior's own."""
        progress = self.progress
        self._record(np.array([self.current_objective()]))
        if progress.best is None:
            return self.engine.posterior(progress.state), progress.trace[1:]
        return progress.best, progress.trace[1 : progress.best_step + 1]

    def current_objective(self) -> float:
        """An engine gives the objective only with a step, so a copy of the state takes one."""
        _, objectives = self.engine.advance(jax.tree.map(_copy, self.progress.state), 1)
        return float(np.asarray(objectives)[0])

    def _record(self, objectives: np.ndarray) -> None:
        is_finite = np.isfinite(objectives)
        if not is_finite.all():
            step = len(self.progress.trace) + is_finite.argmin()
            culprit = _not_finite(self.engine.posterior(self.progress.state))
            culprit = culprit or f"the {self.engine.objective_name}"
            raise NumericalError(f"After step {step}, {culprit} became NaN or infinite.")
        self.progress.trace.extend(objectives.tolist())

    def _validate(self, validate: Validator) -> None:
        progress = self.progress
        posterior = self.engine.posterior(progress.state)
        score = validate(posterior)
        if score > progress.best_score:
            progress.best = posterior
            progress.best_score = score
            progress.best_step = len(progress.trace)
        elif len(progress.trace) - progress.best_step >= _PATIENCE * self.engine.window:
            progress.stopped_by = "validation"

    def _has_converged(self) -> bool:
        """Whether the mean gain a step, from one window to the next, is within the tolerance."""
        trace = self.progress.trace
        window = self.engine.window
        if len(trace) < 2 * window:
            return False
        gain = np.mean(trace[-window:]) - np.mean(trace[-2 * window : -window])
        size = self.engine.objective_size or abs(trace[-1])
        return bool(gain / window < self.stopping.tolerance * size)


def _copy(array: jax.Array) -> jax.Array:
    is_on_several_hosts = isinstance(array, jax.Array) and not array.is_fully_addressable
    return array.copy() if is_on_several_hosts else jax.device_put(array, may_alias=False)


def _not_finite(posterior: Posterior) -> str:
    broken = [
        f"the {name} of {site}"
        for site, marginal in posterior.items()
        for name, array in marginal.parameters.items()
        if not np.isfinite(array).all()
    ]
    return " and ".join(broken)
