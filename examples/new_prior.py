"""Change one prior of HPF, and see what it does to the lists."""

import numpyro.distributions as dist

import probrec as pr

train, test = pr.split(pr.datasets.shop(400).binary())
usual = pr.models.HPF(factors=8)
variant = usual.with_priors(item_rate=dist.LogNormal(0.0, 1.0))

fits = {name: pr.fit(model, train, chains=2) for name, model in (("usual", usual), ("variant", variant))}
scores = {name: pr.evaluate(fit, test, metrics="ndcg")["ndcg@10"] for name, fit in fits.items()}
print(fits["variant"], scores, sep="\n")
