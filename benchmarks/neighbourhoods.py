"""Co-training on ML-1M beside one pass of Surprise's kNN, and the graph models on Gowalla."""

import probrec as pr
from benchmarks import ratings
from benchmarks.harness import in_new_process, installed, ndcg, peak_memory, public_split, timed
from probrec.models import CoTrain, CoTrainHybrid, GraphItem, GraphUser, GraphWalk, ItemKNN


def on_gowalla(model):
    train, test = public_split("gowalla")
    seconds, fit = timed(pr.fit, model, train)
    return seconds, *timed(ndcg, fit, test), peak_memory()


def main():
    contenders = [(ratings.ours, model) for model in (ItemKNN(shrinkage=0), CoTrain(), CoTrainHybrid())]
    for contender, setting in contenders + [(ratings.surprise, "knn")] * installed("surprise"):
        seconds, error = in_new_process(ratings.measure, "ml-1m", contender, setting)
        print(
            f"ml-1m    {getattr(setting, 'name', 'Surprise'):15}{seconds:6.2f} s  RMSE {error:.4f}",
            flush=True,
        )
    for model in (GraphUser(), GraphItem(), GraphWalk()):
        fitting, ranking, score, peak = in_new_process(on_gowalla, model)
        print(
            f"gowalla  {model.name:15}{fitting:6.2f} s, lists {ranking:.1f} s  {score:.4f} ",
            f"{peak / 1e9:.2f} GB",
        )
