"""Variants by SVI beside HPF by coordinate ascent: 20 factors, one chain, compilation included."""

import numpy as np

import probrec as pr
from benchmarks.harness import in_new_process, ndcg, public_split, timed
from tests import variants

NAMES = ("cavi", "svi", "conjugate", "lognormal", "weibull", "neural")


def measure(name, data_set):
    import flax.nnx  # noqa: F401  imports are not timed

    import probrec.inference.svi.engine  # noqa: F401

    train, test = public_split(data_set)
    model, method = (pr.models.HPF(20), name) if name in ("cavi", "svi") else (getattr(variants, name), "svi")
    seconds, fit = timed(pr.fit, model, train, method=method, chains=1, seed=1, progress=False)
    return seconds, ndcg(fit, test)


def main():
    for data_set in ("ml-100k", "ml-1m"):
        runs = np.array([in_new_process(measure, name, data_set) for name in NAMES])
        for name, (seconds, score), (slower, share) in zip(NAMES, runs, runs / runs[0], strict=True):
            print(
                f"{data_set:8} {name:10} {seconds:5.2f} s ({slower:.1f}×)  nDCG@10 {score:.4f} ({share:.1%})"
            )
