"""Top 10 unseen items for every user of Gowalla, from the same 64 factors."""

import tempfile
import warnings
from pathlib import Path

import jax
import numpy as np
import scipy.sparse as sp

import probrec as pr
from benchmarks.harness import in_new_process, installed, median_seconds, public_split, timed

BLOCK = 256


def prepare(path, factors, chains):
    fit = pr.fit(pr.models.HPF(factors), public_split("gowalla")[0], chains=chains, progress=False)
    fit.save(path)
    return fit.training


def first_and_later(function):
    return timed(function)[0], median_seconds(function, 3)


def ours(path):
    return first_and_later(pr.load(path).recommend)


def implicit(path):
    from implicit.cpu.als import AlternatingLeastSquares

    fit = pr.load(path)
    with warnings.catch_warnings(action="ignore"):
        model = AlternatingLeastSquares(64)
    model.user_factors, model.item_factors = fit.scorer.user_factors, fit.scorer.item_factors
    users, seen = np.arange(len(fit.users)), sp.csr_matrix(fit.observed, dtype=np.float32)
    return first_and_later(lambda: model.recommend(users, seen, 10))


def blocks_of_users(path):
    scorer = pr.load(path).scorer
    return np.resize(
        scorer.user_factors, (-(-scorer.shape[0] // BLOCK), BLOCK, 64)
    ), scorer.item_factors.T.copy()


def numpy_product(path):
    blocks, items = blocks_of_users(path)
    scores = np.empty((BLOCK, items.shape[1]), np.float32)
    return first_and_later(lambda: [np.matmul(block, items, out=scores) for block in blocks])


def jax_product(path):
    @jax.jit
    def product(blocks, items):
        def corner(block):
            return jax.lax.optimization_barrier(jax.numpy.matmul(block, items, precision="highest"))[0, 0]

        return jax.lax.map(corner, blocks)

    arrays = jax.device_put(blocks_of_users(path))
    return first_and_later(lambda: product(*arrays).block_until_ready())


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "gowalla.probrec")
        training = in_new_process(prepare, path, None, None)
        print(f"With no settings ({training}): first call {in_new_process(ours, path)[0]:.3f} s")
        in_new_process(prepare, path, 64, 1)
        contenders = [ours, *[implicit] * installed("implicit"), numpy_product, jax_product]
        times = np.array([in_new_process(contender, path) for contender in contenders])
    for contender, (first, later), ratios in zip(contenders, times, times[0] / times, strict=True):
        print(
            f"{contender.__name__:14} first call {first:.3f} s (ours is {ratios[0]:.2f}× that), "
            f"later calls {later:.3f} s ({ratios[1]:.2f}×)"
        )
