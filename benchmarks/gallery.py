"""The variants of `examples/` on split 1, the Gaussian models by SVI, and the cost of a social rate."""

import runpy
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import probrec as pr
from benchmarks.harness import in_new_process, ndcg, public_split, simulated_log, timed

EXAMPLES = Path(__file__).parents[1] / "examples"
ON_MOVIELENS = (
    "logistic_mf additive_biases horseshoe mult_vae gaussian_ratings ordinal_ratings social_pf new_users"
)
STUDIES = dict.fromkeys(ON_MOVIELENS.split(), "ml-100k")
STUDIES |= {"dynamic_pf": "online-retail", "ctpf": "citeulike-t", "text_prior": "citeulike-a"}


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def study(name):
    seconds, figures = timed(example(name)["study"], pr.datasets.load(STUDIES[name]), seed=1)
    return {label: round(figure, 4) for label, figure in figures.items()}, round(seconds)


def by_method(model, name, method):
    train, test = public_split(name, seed=1)
    seconds, fit = timed(pr.fit, model, train, method=method)
    return seconds, ndcg(fit, test)


def social_step(n_users):
    """Seconds a pair a step, with 50 items and 10 friends a user: a long fit less a short one."""
    data = pr.Interactions.from_sparse(simulated_log(n_users, n_users // 10, 50 * n_users))
    users = np.repeat(np.arange(n_users), 10)
    others = (users + np.random.default_rng(0).integers(1, n_users, len(users))) % n_users
    friends = sp.csr_array((np.ones(len(users)), (users, others)), (n_users, n_users))
    data = data.with_arrays(users={"friends": friends})
    model = example("social_pf")["social_pf"]
    _, short, long = (timed(pr.fit, model, data, chains=1, steps=steps)[0] for steps in (1, 1, 61))
    return (long - short) / 60 / data.matrix.nnz


def main():
    for name in STUDIES:
        print(f"{name} on {STUDIES[name]}:", *in_new_process(study, name), "s", flush=True)
    for model, own_method, name in (
        *((pr.models.WMF(), "als", name) for name in ("ml-100k", "ml-1m", "citeulike-a")),
        (pr.models.BPR(), "adam", "ml-100k"),
    ):
        own, by_svi = (in_new_process(by_method, model, name, method) for method in (own_method, "svi"))
        ratio = by_svi[0] / own[0]
        print(f"{model.name} on {name}: nDCG@10 {own[1]:.4f}, by SVI {by_svi[1]:.4f} in {ratio:.1f}×")
    for n_users in (5_000, 20_000):
        seconds = in_new_process(social_step, n_users)
        print(f"social_pf, {50 * n_users:,} pairs: {1e9 * seconds:.0f} ns a pair a step")
