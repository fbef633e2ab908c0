"""Choosing one of a model's engines, and driving an iterative one."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probrec.data.interactions import Interactions
from probrec.errors import InputError
from probrec.evaluation.held_out import HeldOut
from probrec.evaluation.protocol import validation_score
from probrec.inference.checkpoints import Checkpointer
from probrec.inference.engine import Engine, State
from probrec.inference.loop import Stopping, Validator, run_chains
from probrec.inference.options import FitOptions
from probrec.inference.sharding import local_matrix
from probrec.models.base import EngineSpec, Model, Trained
from probrec.serving.posterior import Posterior
from probrec.serving.results import Result


class Choice(NamedTuple):
    method: str
    spec: EngineSpec


def usable_engines(model: Model) -> dict[str, EngineSpec]:
    """A class that does not name its engines itself inherits only those that fit any declaration."""
    if "engines" in vars(type(model)):
        return dict(model.engines)
    return {method: spec for method, spec in model.engines.items() if not spec.is_hand_written}


def is_iterative(model: Model) -> bool:
    return any("steps" in spec.takes for spec in model.engines.values())


def choose_engine(model: Model, options: FitOptions) -> Choice:
    """The engine that `options.method` names or, with none, the first that takes the options."""
    engines = usable_engines(model)
    choices = [
        Choice(method, spec)
        for method, spec in engines.items()
        if options.method in (None, method, *spec.aliases)
    ]
    if not choices:
        raise InputError(model.why_not_fitted_by(options.method, engines))
    given = options.for_engine()
    for choice in choices:
        if set(given) <= set(choice.spec.takes):
            return choice
    method, spec = choices[0]
    refused = " or ".join(name for name in given if name not in spec.takes)
    subject = f"The method {method!r}" if len(engines) > 1 else model.name
    raise InputError(f"{subject} takes no {refused}. {spec.advice}".rstrip())


def run_engine(model: Model, data: Interactions, options: FitOptions) -> Trained:
    """Fit to the data just as it is. A model that is made of others calls this for each."""
    method, spec = choose_engine(model, options)
    return spec.train(data, replace(options, method=method))


def iterate(
    model: Model,
    engine: Engine[State],
    data: Interactions,
    options: FitOptions,
    result_of: Callable[[Posterior], Result],
) -> Trained:
    """Run an engine's chains, with the stopping, validation and checkpoints that the options ask for."""
    steps = options.steps or engine.default_steps
    stopping = Stopping(steps, options.tolerance, _validator(model, data, options, result_of))
    rngs = np.random.default_rng(options.seed).spawn(options.chains or 1)
    checkpointer = _checkpointer(model, data, options, steps if engine.follows_schedule else None)
    chains = run_chains(engine, rngs, stopping, options.shows_bar, checkpointer)
    result = result_of(chains.posterior)
    return Trained(model, result, chains.objective, chains.stopped_by, dict(engine.updates))


def _validator(
    model: Model, data: Interactions, options: FitOptions, result_of: Callable[[Posterior], Result]
) -> Validator | None:
    if options.validation is None:
        return None
    held_out = HeldOut.align(options.validation, data.users, data.items, data.matrix)
    return lambda posterior: validation_score(result_of(posterior).scorer, held_out, model.predicts_ratings)


def _checkpointer(
    model: Model, data: Interactions, options: FitOptions, scheduled_steps: int | None
) -> Checkpointer | None:
    if not options.checkpoint:
        return None
    # More steps or more chains may go on from a shorter fit, so they are no part of its identity.
    identity = replace(
        options,
        chains=None,
        steps=scheduled_steps,
        validation=None,
        encoder=None,
        bulk=None,
        checkpoint=None,
        devices=None,
        stream=None,
        progress=None,
    )
    matrices = [local_matrix(rows) for rows in (data, options.validation) if rows is not None]
    return Checkpointer(options.checkpoint, (model.name, model.settings(), identity), matrices)
