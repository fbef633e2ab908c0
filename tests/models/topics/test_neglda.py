"""negLDA: its scores, and that its declaration is the model that is fitted."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers
from support import all_scores, count_compilations, points

import probrec as pr
from probrec.inference.options import FitOptions
from probrec.inference.svi.elbo import ClosedFormELBO
from probrec.models import LDA, NegLDA
from probrec.models.topics.halves import Half
from probrec.models.topics.negatives import Sampler, negative_documents
from probrec.serving.abilities import abilities_of
from probrec.serving.histories import Histories

MODEL = NegLDA(3, weight=2.0)
LATENT_SITES = {"topics", "user_topics", "negative_topics", "negative_user_topics"}
UNIFORM = {"topics": np.full((3, 40), 1 / 40, np.float32), "user_topics": np.full((30, 3), 1 / 3, np.float32)}


@pytest.fixture(scope="module")
def fit(small):
    return pr.fit(MODEL, small, chains=1)


def sample_sites(model, data):
    """Whether each sample site is observed, from a run under `jit`'s rules."""
    is_observed = {}

    def run():
        trace = handlers.trace(handlers.seed(model, 0)).get_trace(data)
        is_observed.update({name: m["is_observed"] for name, m in trace.items() if m["type"] == "sample"})

    jax.eval_shape(run)
    return is_observed


def declared_elbo(model, data, posterior, sites):
    """The ELBO of a declaration at the first chain's Dirichlets."""

    def guide(data):
        for site in sites:
            numpyro.sample(site, dist.Dirichlet(posterior[site].concentration[0]))

    def loss(data):
        return ClosedFormELBO().loss(jax.random.key(0), {}, model, guide, data)

    return -float(jax.jit(loss)(data))


def test_the_score_is_ldas_less_a_second_ones(small, fit):
    q = points(fit.posterior)
    shares = q["user_topics"] @ q["topics"] - 2 * q["negative_user_topics"] @ q["negative_topics"]
    lengths = np.maximum(small.matrix.sum(axis=1), 1)[:, None]
    np.testing.assert_allclose(all_scores(fit), lengths * shares, atol=1e-4)


def test_both_halves_reach_arviz_but_a_score_has_no_interval(fit):
    assert fit.to_arviz(draws=5, prior=False).posterior["negative_user_topics"].shape == (1, 5, 20, 3)
    with pytest.raises(pr.InputError, match="no posterior of its scores"):
        fit.recommend(interval=0.9)


def test_a_weight_of_zero_is_lda(small):
    model = NegLDA(3, weight=0)
    unweighted = pr.fit(model, small, chains=1)
    np.testing.assert_array_equal(all_scores(unweighted), all_scores(pr.fit(LDA(3), small, chains=1)))
    assert abilities_of(type(unweighted.result)) == abilities_of(LDA.result_kind)
    assert sample_sites(model, small).keys() == {"topics", "user_topics", "counts"}


def test_a_second_fit_compiles_nothing(small, fit):
    with count_compilations() as compiled:
        pr.fit(NegLDA(3, alpha=0.5, weight=0.3), small, chains=2, steps=12)
    assert compiled == []


def test_nuts_is_refused(small):
    with pytest.raises(pr.InputError, match="neglda is fitted by 'cavi' or 'svi'"):
        pr.fit(MODEL, small, method="nuts")


# New users and updates


def contrasted_shares(posterior):
    q = points(posterior)
    return q["user_topics"] @ q["topics"] - 2 * q["negative_user_topics"] @ q["negative_topics"]


def test_a_new_user_is_folded_into_both_halves(small, fit):
    histories = Histories.of(small.matrix)
    folded = fit.result.fold_in(histories)
    by_lda = pr.fit(LDA(3), small, chains=1).result.fold_in(histories)
    np.testing.assert_array_equal(folded.posterior["user_topics"].mean, by_lda.posterior["user_topics"].mean)

    n_used = np.diff(small.matrix.indptr)
    n_negatives = folded.posterior["negative_user_topics"].concentration[0].sum(1) - 3 * MODEL.alpha
    np.testing.assert_allclose(n_negatives, np.minimum(3 * n_used, (40 - n_used) // 2), atol=1e-3)

    lengths = np.maximum(small.matrix.sum(axis=1), 1)[:, None]
    scores = folded.scorer.scores(np.arange(30))
    np.testing.assert_allclose(scores, lengths * contrasted_shares(folded.posterior), atol=1e-4)
    alone = fit.result.fold_in(Histories.of(small.matrix[[2]]))
    np.testing.assert_allclose(alone.scorer.scores(np.arange(1))[0], scores[2], atol=1e-4)


def test_a_new_user_dislikes_what_users_of_their_taste_do():
    """Three groups like their own ten items, and rate the next group's low."""
    group_of_user = np.arange(30) % 3
    distance = (np.arange(40) // 10 - group_of_user[:, None]) % 3
    ratings = np.choose(distance, [5, 1, 0]) * (np.arange(40) < 30)
    data = pr.Interactions.from_sparse(ratings, feedback="ratings")
    fit = pr.fit(NegLDA(3, sampler="low", negatives=1), data, chains=1)
    lists = fit.recommend(history=[0, 1, 2, 3], n=40)
    assert set(lists["item"][-10:]) == set(range(10, 20))


def test_an_update_is_ldas_in_the_first_half_and_keeps_the_second_halfs_other_users(small, fit):
    rows = pd.DataFrame({"user": [2, 30, 30, 30], "item": [40, 0, 1, 40], "value": 1})
    updated = fit.update(rows, refit=False)
    by_lda = pr.fit(LDA(3), small, chains=1).update(rows, refit=False)
    np.testing.assert_array_equal(updated.posterior["topics"].mean, by_lda.posterior["topics"].mean)

    before, after = (points(each.posterior)["negative_user_topics"] for each in (fit, updated))
    np.testing.assert_array_equal(after[3:30], before[3:])
    assert updated.posterior["negative_user_topics"].concentration[0, 30].sum() > 3
    lengths = np.maximum(updated.observed.sum(axis=1), 1)[:, None]
    np.testing.assert_allclose(all_scores(updated), lengths * contrasted_shares(updated.posterior), atol=1e-3)


def dirichlet_guide(data):
    for plate, site in (("topic", "topics"), ("user", "user_topics")):
        start = jnp.full(UNIFORM[site].shape, 5.0)
        concentration = numpyro.param(f"{site}_concentration", start, constraint=dist.constraints.positive)
        with numpyro.plate(plate, len(start)):
            numpyro.sample(site, dist.Dirichlet(concentration))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("guide", "abilities"), [(None, ("new users", "quick updates")), (dirichlet_guide, ())]
)
def test_svi_keeps_the_abilities_unless_it_has_another_guide(small, guide, abilities):
    fit = pr.fit(MODEL, small, method="svi", guide=guide, chains=1, steps=5)
    assert fit.abilities == abilities
    if abilities:
        updated = fit.update(pd.DataFrame({"user": [30], "item": 40, "value": 1}), refit=False)
        assert np.isfinite(updated.recommend(history=[1, 40])["score"]).all()


# The declaration


@pytest.mark.parametrize("sampler", ["similarity", "mf"])
def test_the_declaration_has_the_sites_of_the_posterior(small, fit, sampler):
    observed = {"counts": True, "negative_counts": True}
    assert sample_sites(NegLDA(3, sampler=sampler), small) == dict.fromkeys(LATENT_SITES, False) | observed
    assert {site for site in fit.posterior if "." not in site} == LATENT_SITES


def test_the_declared_elbo_is_the_sum_of_the_engines_own(small):
    fit = pr.fit(MODEL, small, chains=1, seed=3)
    sampler = Sampler(MODEL.sampler, MODEL.similarity, MODEL.negatives)
    negatives = negative_documents(sampler, small, FitOptions(seed=3))
    second_half = pr.fit(LDA(3), negatives, chains=1, seed=3)
    np.testing.assert_array_equal(fit.posterior["negative_topics"].mean, second_half.posterior["topics"].mean)

    declared = declared_elbo(MODEL, MODEL.prepare(small, seed=3), fit.posterior, sorted(LATENT_SITES))
    assert declared == pytest.approx(fit.elbo[0][-1] + second_half.elbo[0][-1], abs=0.1)


def test_prepare_keeps_the_likings_and_the_fits_number_of_topics(rated):
    model = NegLDA(sampler="low")
    documents = model.prepare(rated)
    np.testing.assert_array_equal(documents.counts.to_scipy().toarray(), rated.likings().matrix.toarray())
    assert documents.effective_items == rated.effective_items
    assert model.resolve(documents) == model.resolve(rated)


def test_counts_without_their_negatives_are_refused(small):
    with pytest.raises(pr.InputError, match=r"start from model.prepare\(data\)"):
        sample_sites(MODEL, small.for_model(small.counts))


@pytest.mark.parametrize("is_negative", [False, True])
def test_each_half_of_the_declaration_is_lda_on_its_own_documents(small, is_negative):
    documents = MODEL.prepare(small)
    own = documents.negatives if is_negative else small.for_model(small.counts)
    half = Half(MODEL, documents, LDA(3), starts_as_lda=True, is_negative=is_negative)
    assert sample_sites(half, own) == sample_sites(LDA(3), own)
    trace = handlers.trace(handlers.substitute(half, UNIFORM)).get_trace(own)
    assert trace["counts"]["value"] is own.counts


@dataclass(frozen=True)
class WithLevel(NegLDA):
    """The second half has one more site, whose posterior is its prior."""

    def __call__(self, data):
        super().__call__(data)
        numpyro.sample("negative_level", dist.Gamma(50.0, 10.0))


@dataclass(frozen=True)
class CloseTopics(NegLDA):
    def __call__(self, data):
        with handlers.trace() as trace:
            super().__call__(data)
        gap = trace["topics"]["value"] - trace["negative_topics"]["value"]
        numpyro.factor("closeness", -jnp.square(gap).sum())


@pytest.mark.slow
def test_svi_fits_a_subclass_as_it_is_declared(small):
    fit = pr.fit(WithLevel(3), small, chains=1, steps=5)
    assert fit.training.method == "svi"
    assert fit.abilities == ()
    assert "level" not in fit.posterior
    assert fit.posterior["negative_level"].mean == pytest.approx(5, rel=1e-3)
    with pytest.raises(pr.InputError, match="Fit a variant by 'svi'"):
        pr.fit(WithLevel(3), small, method="cavi")


def test_a_subclass_that_joins_the_halves_is_refused(small):
    with pytest.raises(pr.InputError, match="'closeness' depends on 'negative_topics' of the other half"):
        pr.fit(CloseTopics(3), small)
