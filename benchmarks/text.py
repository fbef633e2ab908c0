"""What titles add, with default settings. Means of three seeds."""

import numpy as np

import probrec as pr
from benchmarks.harness import SEEDS
from probrec.models import CTMP, HPF, PFEP


def main():
    print("Cold items of CiteULike-a, ranked among themselves")
    train, test = pr.split(pr.datasets.load("citeulike-a"), by="item", seed=0)
    models = {"pfep": PFEP(), "pfep, MiniLM": PFEP(encoder="all-MiniLM-L6-v2"), "ctmp": CTMP()}
    for label, model in models.items():
        scores = [
            pr.evaluate(pr.fit(model, train, seed=seed), test, metrics="ndcg", by_group=True)["cold/ndcg@10"]
            for seed in SEEDS
        ]
        print(f"{label:14}{np.mean(scores):.4f} {np.round(scores, 4)}")

    models = {"hpf": HPF(), "pfep": PFEP(), "shuffled": (PFEP(), {"shuffle_text": True}), "ctmp": CTMP()}
    for name in ("ml-100k", "ml-1m", "citeulike-a", "citeulike-t"):
        found = pr.compare(
            models, pr.datasets.load(name).binary(), seeds=(4, 5, 6), metrics="ndcg", by_group=True
        )
        print(name, found, sep="\n")
