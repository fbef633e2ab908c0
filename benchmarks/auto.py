"""auto with its default budget, on split 0: nDCG@10 beside the best peer's figure, and what it chose."""

import probrec as pr
from benchmarks.harness import in_new_process, ndcg, public_split, timed

# A tuned EASE or ALS on the same split.
BEST_PEERS = {"ml-100k": 0.447, "filmtrust": 0.603, "ml-1m": 0.438, "citeulike-a": 0.265}


def measure(name):
    train, test = public_split(name)
    seconds, fit = timed(pr.fit, pr.models.Auto(), train, seed=1, progress=False)
    return seconds, ndcg(fit, test), fit.training


def main():
    for name, best in BEST_PEERS.items():
        seconds, score, training = in_new_process(measure, name)
        print(f"{name:12}{seconds:4.0f} s  {score:.4f} ({score / best:.1%})  {training}", flush=True)
