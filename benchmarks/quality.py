"""nDCG@10 with no settings given, on three splits, beside popularity."""

import numpy as np

import probrec as pr
from benchmarks.harness import SEEDS, in_new_process, ndcg, public_split, timed

SETS = ("ml-100k", "filmtrust", "ml-1m", "citeulike-a")


def measure(name, seed):
    train, test = public_split(name, seed)
    seconds, fit = timed(pr.fit, pr.models.HPF(), train, seed=seed, progress=False)
    return ndcg(fit, test), ndcg(pr.fit(pr.models.Popular(), train), test), seconds, str(fit.training)


def main():
    for name in SETS:
        scores, popular, seconds, training = zip(
            *(in_new_process(measure, name, s) for s in SEEDS), strict=True
        )
        print(
            f"{name:12} {np.mean(scores):.4f} {np.round(scores, 4)}  popular {np.mean(popular):.4f}  "
            f"{np.mean(seconds):5.1f} s  {training[0]}"
        )
