"""What the benchmarks share: fresh processes, timing, data and scoring."""

import multiprocessing
import os
import platform
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pandas as pd
import scipy.sparse as sp

import probrec as pr

SEEDS = (1, 2, 3)


def in_new_process(function, *arguments):
    """So that nothing is compiled or cached beforehand."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def describe_machine():
    import jax

    device = jax.devices()[0].device_kind
    return f"{device}, {os.cpu_count()} cores, Python {platform.python_version()}, JAX {jax.__version__}"


def installed(package):
    if not find_spec(package):
        print(f"{package} is not installed, so it is left out.")
    return bool(find_spec(package))


def timed(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def peak_memory():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def median_seconds(function, repeats=9):
    function()
    return float(np.median([timed(function)[0] for _ in range(repeats)]))


def sweep_seconds(model, data, warm_up=True):
    """Of a hand-written engine: a window of sweeps, with all that it does once a window, over its length."""
    import jax

    engine = model.coordinate_ascent(data)
    states = [(engine.init if warm_up else engine.first_state)(np.random.default_rng(0))]

    def advance():
        states.append(jax.block_until_ready(engine.advance(states.pop(), engine.window))[0])

    return median_seconds(advance, 5 if warm_up else 2) / engine.window


def distinct_pairs(name):
    data = pr.datasets.load(name)
    return data.select(~pd.Index(data.pair_keys()).duplicated(keep="last"))


def public_split(name, seed=0):
    """Every pair counts 1, and a row trains with probability 0.8."""
    return pr.split(distinct_pairs(name).binary(), seed=seed)


def ndcg(fit, test):
    return pr.evaluate(fit, test, metrics="ndcg")["ndcg@10"]


def ndcg_of_factors(user_factors, item_factors, train, test):
    return ndcg(factors_as_fit(user_factors, item_factors, train), test)


def factors_as_fit(user_factors, item_factors, train):
    """A peer's factors, to be ranked and scored by the same code as ours."""
    from probrec.serving.scorers import FactorScorer

    sized = [
        np.pad(np.asarray(factors, np.float32), ((0, size - len(factors)), (0, 0)))
        for factors, size in ((user_factors, train.n_users), (item_factors, train.n_items))
    ]
    return scorer_as_fit(FactorScorer(*sized), train)


def scorer_as_fit(scorer, train):
    from probrec.serving.results import Result

    fit = pr.fit(pr.models.Popular(), train)
    return replace(fit, fitted=replace(fit.fitted, result=Result(scorer)))


def simulated_log(users, items, pairs, seed=0):
    """Exactly `pairs` distinct pairs, with log-normal activity and popularity, in 50 taste groups."""
    rng, groups = np.random.default_rng(0), 50
    activity, popularity = rng.lognormal(0, 1, users), rng.lognormal(0, 1.2, items // groups)
    rng = np.random.default_rng(seed) if seed else rng  # other users of the same items
    user = rng.choice(users, 2 * pairs, p=activity / activity.sum())
    group = (user + rng.geometric(0.15, len(user))) % groups
    item = rng.choice(len(popularity), len(user), p=popularity / popularity.sum()) * groups + group
    keys = np.sort(user * items + item)
    keys = rng.choice(keys[np.append(True, np.diff(keys) > 0)], pairs, replace=False)
    return sp.csr_array((np.ones(pairs, np.float32), np.divmod(keys, items)), shape=(users, items))
