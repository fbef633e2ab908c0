"""The neural models with no settings: their quality, and their time over that of Surprise's SVD on ML-1M."""

import probrec as pr
from benchmarks import ratings
from benchmarks.harness import distinct_pairs, in_new_process, installed, timed
from probrec.models import ConvMF, NeuMF, ProfileDNN, TextAutoencoder

CASES = [
    *((name, model) for model in (ProfileDNN(), NeuMF()) for name in ("filmtrust", "ml-100k", "ml-1m")),
    *((name, TextAutoencoder()) for name in ("ml-100k", "ml-1m")),
    *((name, ConvMF()) for name in ("ml-100k", "ml-plots")),
]


def measure(name, model):
    train, test = pr.split(distinct_pairs(name).as_ratings(like_threshold=0.5))  # every pair is a hit
    seconds, fit = timed(pr.fit, model, train, seed=1, progress=False)
    scores = pr.evaluate(fit, test, metrics="rmse" if fit.model.predicts_ratings else "ndcg")
    return seconds, *next(iter(scores.items())), fit.training.notes[-1]


def main():
    unit = (
        in_new_process(ratings.measure, "ml-1m", ratings.surprise, "svd")[0] if installed("surprise") else 1
    )
    print(f"The unit is {unit:.2f} s.")
    for name, model in CASES:
        seconds, metric, score, size = in_new_process(measure, name, model)
        print(
            f"{name:10}{model.name:17}{seconds:5.1f} s {seconds / unit:5.1f}×  {metric} {score:.4f}  {size}",
            flush=True,
        )
