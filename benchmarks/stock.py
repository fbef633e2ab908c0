"""One variant, 20 factors: our SVI beside stock NumPyro with a dense Poisson, AutoNormal and Adam."""

import time

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.infer import SVI, Trace_ELBO, autoguide, init_to_median

from benchmarks.harness import in_new_process, ndcg_of_factors, public_split
from benchmarks.variants import measure

PATIENCE, STEPS_A_LOOK = 25, 50  # it gets this many times our time


def dense(counts):
    with numpyro.plate("item", counts.shape[1]):
        rate = numpyro.sample("item_rate", dist.LogNormal(0.0, 1.0))
        beta = numpyro.sample("beta", dist.Gamma(jnp.full(20, 0.3), rate[:, None]).to_event(1))
    with numpyro.plate("user", counts.shape[0]):
        theta = numpyro.sample("theta", dist.Gamma(0.3, 1.0).expand([20]).to_event(1))
        numpyro.sample("counts", dist.Poisson(theta @ beta.T).to_event(1), obs=counts)


def stock(data_set, our_seconds, our_score):
    """It ranks by the guide's median, which suits it best, and is judged at its best look."""
    train, test = public_split(data_set)
    start, counts = time.perf_counter(), jnp.asarray(train.matrix.toarray())
    guide = autoguide.AutoNormal(dense, init_loc_fn=init_to_median)
    svi = SVI(dense, guide, numpyro.optim.Adam(0.1), Trace_ELBO())
    run = jax.jit(lambda s, x: jax.lax.fori_loop(0, STEPS_A_LOOK, lambda _, s: svi.update(s, x)[0], s))
    state, best, seconds = svi.init(jax.random.key(1), counts), 0.0, 0.0
    while best < 0.99 * our_score and seconds < PATIENCE * our_seconds:
        state = jax.block_until_ready(run(state, counts))
        seconds += time.perf_counter() - start
        median = guide.median(svi.get_params(state))
        best = max(best, ndcg_of_factors(median["theta"], median["beta"], train, test))
        start = time.perf_counter()
    return seconds, best


def main():
    for data_set in ("ml-100k", "ml-1m"):
        ours = in_new_process(measure, "conjugate", data_set)
        seconds, score = in_new_process(stock, data_set, *ours)
        print(
            f"{data_set:8} ours {ours[0]:.1f} s, nDCG@10 {ours[1]:.4f}; "
            f"stock {seconds:.1f} s ({seconds / ours[0]:.1f}×), {score:.4f} ({score / ours[1]:.1%})"
        )
