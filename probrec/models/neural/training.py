"""Fitting the neural models: make their inputs, run SVI, and turn its sites into a scorer."""

from dataclasses import replace

from probrec.api.fitters import Run, iterate, wrap
from probrec.api.result import Fit
from probrec.data.interactions import Interactions
from probrec.errors import InputError
from probrec.inference.svi.networks import NetworkSVI, summarise_chains
from probrec.models import ConvMF, ProfileDNN, SkipGram
from probrec.models.gaussian.mf import Scale
from probrec.models.neural.base import NETWORK_SITE, Neural
from probrec.models.neural.convmf_engine import ConvMFAscent
from probrec.models.neural.scorers import network_scorer
from probrec.models.neural.skipgram import mean_vectors
from probrec.serving.posterior import Point, Posterior, means
from probrec.text.item_text import ItemText
from probrec.text.lexicon import Lexicon
from probrec.text.sequences import Sequences


def fit_neural(model: Neural, data: Interactions, run: Run) -> Fit:
    if run.method not in (None, "svi") or run.dropout or "guide" in run.for_svi:
        raise InputError(
            f"{model.name} is fitted by 'svi', with no guide. Its dropout is the setting drop_rate."
        )
    whole, text = data, None
    if isinstance(model, ConvMF):  # the zeros of an item that nobody has used are no evidence
        words, used = Sequences.learn(whole, model.tokens), whole.used_items
        data, text = whole.without_unused_items(), ItemText(Lexicon(words.words, None))
        model = model.resolve(data)
        inputs = model.inputs(data, replace(words, tokens=words.tokens[used]))
    else:
        inputs = (model := model.resolve(data)).inputs(data)
    if isinstance(model, ProfileDNN):
        plain = replace(run, method=None, chains=1, steps=None, validation=None, for_svi={})
        inputs = model.with_profiles(
            inputs, fit_neural(model.skip_gram(), data, plain).posterior["item_factors"].mean[0]
        )

    def completed(posterior: Posterior) -> Posterior:
        if model.predicts_ratings:
            posterior = posterior | {
                "ratings.scale": Point(Scale.of(data.matrix.data, True).row(data.matrix.data))
            }
        if isinstance(model, SkipGram):
            posterior = posterior | {
                "user_factors": Point(mean_vectors(data.likings().matrix, posterior["item_factors"].mean))
            }
        return posterior

    engine = (ConvMFAscent if text else NetworkSVI)(model, inputs, run.steps, **run.for_svi)
    run = replace(run, method="svi", steps=engine.usual_steps)
    posterior, training = iterate(
        model, engine, lambda q: network_scorer(model, means(completed(q))), data, run
    )
    posterior = completed(posterior)
    if text and posterior.pop("item_centres").shape[1] < whole.n_items:
        factors = summarise_chains(model, posterior, inputs | {"tokens": words.tokens}, "item_centres")
        factors[:, used] = posterior["item_factors"].mean
        posterior["item_factors"] = Point(factors)
    training = replace(training, notes=[_size(model, posterior)])
    return replace(
        wrap(model, whole, network_scorer(model, means(posterior)), posterior, training), text=text
    )


def _size(model: Neural, posterior: Posterior) -> str:
    sizes = {site: q.mean[0].size for site, q in posterior.items() if site.startswith(NETWORK_SITE)}
    note = f"{sum(sizes.values()):,} weights"
    if "user_hidden" in posterior:
        products = (
            sum(size for site, size in sizes.items() if site.endswith("kernel")) + model.settings()["factors"]
        )
        note += f", {2 * products:,} FLOPs a pair"
    return note
