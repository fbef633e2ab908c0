"""One sweep over 1M non-zeros with 64 factors, beside a fused native loop over the same data."""

import jax
import numpy as np

import probrec as pr
from benchmarks.harness import in_new_process, installed, median_seconds, simulated_log, sweep_seconds
from probrec.sparse.kernel import ratio_pass

FACTORS = 64


def native_loop():
    """Both sides' sums from one visit to each entry, with a copy of the item sums for each thread."""
    import numba

    @numba.njit(parallel=True, fastmath=True)
    def run(indptr, indices, values, theta, beta, threads):
        user_sums = np.zeros_like(theta)
        item_sums = np.zeros((threads, len(beta), theta.shape[1]), np.float32)
        for thread in numba.prange(threads):
            for user in range(thread, len(theta), threads):
                mine, my_sums = theta[user], user_sums[user]
                for at in range(indptr[user], indptr[user + 1]):
                    theirs, their_sums, rate = (
                        beta[indices[at]],
                        item_sums[thread, indices[at]],
                        np.float32(0),
                    )
                    for k in range(len(mine)):
                        rate += mine[k] * theirs[k]
                    ratio = values[at] / rate
                    for k in range(len(mine)):
                        my_sums[k] += ratio * theirs[k]
                    for k in range(len(mine)):
                        their_sums[k] += ratio * mine[k]
        return user_sums, item_sums.sum(axis=0)

    return lambda m, theta, beta: run(m.indptr, m.indices, m.data, theta, beta, numba.get_num_threads())


def measure():
    data = pr.Interactions.from_sparse(simulated_log(6000, 4000, 1_000_000))
    factors = [np.random.default_rng(0).random((size, FACTORS), np.float32) for size in data.matrix.shape]
    on_device, native = jax.device_put(factors), native_loop()
    both = pr.jit(lambda c, t, b: (ratio_pass(c.by_user, t, b)[0], ratio_pass(c.by_item, b, t)[0]))
    for got, want in zip(both(data.counts, *on_device), native(data.matrix, *factors), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-3)
    return {
        "native loop, data only": median_seconds(lambda: native(data.matrix, *factors), 25),
        "our passes, data only": median_seconds(
            lambda: jax.block_until_ready(both(data.counts, *on_device)), 25
        ),
        "our sweep, with updates and ELBO": sweep_seconds(pr.models.HPF(FACTORS), data),
    }


def main():
    if installed("numba"):
        runs = [in_new_process(measure) for _ in range(3)]
        medians = {name: np.median([run[name] for run in runs]) for name in runs[0]}
        for name, seconds in medians.items():
            print(f"{name:34} {1e3 * seconds:6.2f} ms  {seconds / next(iter(medians.values())):.2f}× native")
