"""HPF on 10M and 100M simulated interactions: a sweep's time a pair, and the peak memory of a fit."""

import jax
import numpy as np

import probrec as pr
from benchmarks.harness import in_new_process, peak_memory, simulated_log, sweep_seconds, timed
from probrec.data.vocabulary import Vocabulary

PARTS = 20


def log_of(users, items, pairs):
    """In parts, so that making it takes less memory than fitting it."""
    rows, columns = np.empty((2, PARTS, pairs // PARTS), np.int32)
    for part in range(PARTS):
        entries = simulated_log(users // PARTS, items, pairs // PARTS, seed=part).tocoo()
        rows[part], columns[part] = entries.row + part * (users // PARTS), entries.col
    ids = Vocabulary(range(users), "user"), Vocabulary(range(items), "item")
    return pr.Interactions(*ids, rows.ravel(), columns.ravel(), np.ones(pairs, np.float32))


def measure(size, factors):
    data, model = log_of(*size), pr.models.HPF(factors)
    seconds, _ = timed(pr.fit, model, data, steps=5, progress=False)
    peak = peak_memory()
    return seconds, peak, sweep_seconds(model, data, warm_up=False), jax.default_backend()


def main():
    for factors in (32, 64):
        for size in ((200_000, 20_000, 10_000_000), (2_000_000, 200_000, 100_000_000)):
            seconds, peak, sweep, backend = in_new_process(measure, size, factors)
            print(
                f"{size[2]:>11,} pairs, {factors} factors: sweep {1e3 * sweep:7.1f} ms",
                f"({1e9 * sweep / size[2]:.1f} ns a pair), 35 sweeps in {seconds:.0f} s, {peak / 1e9:.2f} GB",
                flush=True,
            )
        if backend == "cpu":  # 64 factors are the goal for a GPU
            break
