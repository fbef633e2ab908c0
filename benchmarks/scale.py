"""Simulated logs with 64 factors: a sweep's time, and a default fit's time and peak memory."""

import tempfile
from pathlib import Path

import scipy.sparse as sp

import probrec as pr
from benchmarks.harness import in_new_process, peak_memory, simulated_log, sweep_seconds, timed
from benchmarks.sweep import FACTORS

SIZES = (
    (20_000, 2_000, 1_000_000),
    (60_000, 6_000, 3_000_000),
    (200_000, 20_000, 10_000_000),
    (1_000_000, 100_000, 10_000_000),
)


def write_log(path, size):
    sp.save_npz(path, simulated_log(*size), compressed=False)


def measure(path):
    data = pr.Interactions.from_sparse(sp.load_npz(path))
    seconds, fit = timed(pr.fit, pr.models.HPF(FACTORS), data, progress=False)
    peak = peak_memory()
    return sweep_seconds(pr.models.HPF(FACTORS), data), seconds, peak, len(fit.elbo)


def main():
    for users, items, pairs in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "log.npz")
            in_new_process(write_log, path, (users, items, pairs))
            sweep, seconds, peak, chains = in_new_process(measure, path)
        print(
            f"{users:>9,} × {items:>7,}, {pairs:>10,} pairs: sweep {1e3 * sweep:6.1f} ms "
            f"({1e9 * sweep / pairs:.1f} ns a pair), {chains} chains in {seconds:5.1f} s, {peak / 1e9:.2f} GB"
        )
