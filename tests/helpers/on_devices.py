"""A program that test_sharding.py runs in processes with several CPU devices, or joined to another."""

import argparse

import numpy as np
import numpyro.distributions as dist

import probrec as pr
from probrec.models import CTMP, HPF, LDA, PFEP, WMF
from probrec.testing import planted

# Each case is a model and the options of its fit.
CASES = {
    "hpf": (HPF(6), {"dropout": 0.3}),
    "pfep": (PFEP(6), {}),
    "ctmp": (CTMP(6), {}),
    "lda": (LDA(6), {"dropout": 0.3}),
    "wmf": (WMF(6), {}),
    "variant": (HPF(6).with_priors(item_rate=dist.LogNormal(0, 1)), {"dropout": 0.3}),
    "streamed": (HPF(6), {"dropout": 0.3}),
}


def training_data():
    """A fresh copy each time, since data keeps the tiles that a fit makes of it."""
    train, _ = planted()
    return train


def fit(name, **placement):
    model, options = CASES[name]
    return pr.fit(model, training_data(), chains=1, steps=10, **options, **placement)


def summary(result):
    """Every score, and then the last ELBO."""
    scores = result.scorer.scores(np.arange(training_data().n_users))
    return np.append(scores, result.elbo[0][-1])


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("output")
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--coordinator")
    parser.add_argument("--process-id", type=int)
    arguments = parser.parse_args()
    if arguments.coordinator:
        pr.distributed.join(arguments.coordinator, 2, arguments.process_id)

    summaries = {}
    for name in arguments.cases:
        result = fit(name, devices="all", stream=name == "streamed")
        assert (result.observed != training_data().matrix).nnz == 0
        summaries[name] = summary(result)
    np.savez(arguments.output, **summaries)

    # Ranking is the same for every model, so the last one stands for all.
    on_all_devices = result.recommend(devices="all")
    np.testing.assert_allclose(on_all_devices["score"], result.recommend()["score"], rtol=1e-4)


if __name__ == "__main__":
    main()
