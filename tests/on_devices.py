"""Run by test_sharding.py in processes that have several CPU devices."""

import sys

import numpy as np
import numpyro.distributions as dist

import probrec as pr
from probrec.models import CTMP, HPF, LDA, PFEP, WMF
from probrec.testing import planted

CASES = {
    "hpf": (HPF(6), {"dropout": 0.3}),
    "pfep": (PFEP(6), {}),
    "ctmp": (CTMP(6), {}),
    "lda": (LDA(6), {"dropout": 0.3}),
    "wmf": (WMF(6), {}),
    "variant": (HPF(6).with_priors(item_rate=dist.LogNormal(0, 1)), {"dropout": 0.3}),
    "streamed": (HPF(6), {"dropout": 0.3}),
}


def fit(name, **placement):
    model, options = CASES[name]
    return pr.fit(model, planted()[0], chains=1, steps=10, **options, **placement)


def summary(result):
    return [*result.scorer.scores(np.arange(120)).ravel().tolist(), result.elbo[0][-1]]


if __name__ == "__main__":
    output, address, process, *names = sys.argv[1:]
    if address:
        pr.distributed.join(address, 2, int(process))
    fits = {name: fit(name, devices="all", stream=name == "streamed") for name in names}
    for result in fits.values():
        assert (result.observed != planted()[0].matrix).nnz == 0
    np.testing.assert_allclose(result.recommend(devices="all")["score"], result.recommend()["score"], 1e-4)
    np.savez(output, **{name: summary(result) for name, result in fits.items()})
