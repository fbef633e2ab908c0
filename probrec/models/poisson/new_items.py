"""Items that nobody has used. They stay out of the fit, which would take their zeros for evidence."""

from typing import Any

import jax
import numpy as np
import pandas as pd

from probrec.inference.weights import weights_from
from probrec.models.poisson.normal_items import as_point
from probrec.models.poisson.pfep import PFEP, WEIGHTS_SITE
from probrec.models.topics.ctmp import CTMP
from probrec.models.topics.word_topics import read_texts
from probrec.serving.posterior import Gamma, Point, Posterior, Structure, join_chains
from probrec.sparse.compiler import jit
from probrec.text.item_text import ItemText
from probrec.text.sequences import Sequences

_MOST_LEVELLING = 2.0
_SAMPLE = 2048


def with_unused_items(
    model: Any, posterior: Posterior, structure: Structure, text: ItemText, totals: np.ndarray
) -> Posterior:
    """From the posterior of the items whose `totals` are above 0, that of all of them."""
    used, unused = np.flatnonzero(totals), np.flatnonzero(totals == 0)
    if not len(unused):
        return posterior
    posterior = with_new_items(model, posterior, structure, text.rows(used), totals[used], text.rows(unused))
    order = np.argsort(np.concatenate([used, unused]))
    return {
        site: q.take(order) if structure.sides.get(site) == "item" else q for site, q in posterior.items()
    }


def with_new_items(
    model: Any, posterior: Posterior, structure: Structure, old: ItemText, totals: np.ndarray, new: ItemText
) -> Posterior:
    """The posterior with rows for the new items at its end. `totals` are the old items' training counts."""
    model = getattr(model, "base", model)
    used = np.flatnonzero(totals)
    used = used[np.argsort(totals[used], kind="stable")]
    if isinstance(model, CTMP):
        words = new.on_device().words
        shares = [np.asarray(read_texts(words, topics.T)) for topics in posterior["topics"].mean]
        sites = join_chains([{"item_topics": Point(x[None]), "item_factors": as_point(x)} for x in shares])
    elif model.prior == "normal":
        sites = join_chains([{"item_factors": as_point(x)} for x in _outputs(model, posterior, new)])
    else:
        sample = old.rows(used[:: -(-len(used) // _SAMPLE)])
        sites = {"item_factors": _gamma_factors(model, posterior, new, sample, totals[used])}

    typical = np.full(sites["item_factors"].shape[1], used[len(used) // 2])
    by_item = {site: q for site, q in posterior.items() if structure.sides.get(site) == "item"}
    return posterior | {
        site: q.followed_by(sites.get(site) or q.take(typical)) for site, q in by_item.items()
    }


def with_convolved_items(model: Any, posterior: Posterior, text: ItemText, titles: pd.Series) -> Posterior:
    """ConvMF's."""
    from probrec.inference.svi.networks import summarise_chains

    assert text.lexicon is not None
    tokens = Sequences.of(titles.tolist(), text.lexicon.words, model.tokens).tokens
    inputs = {"tokens": tokens, "words": posterior[f"{WEIGHTS_SITE}.words.embedding"].mean[0]}
    new = Point(summarise_chains(model, posterior, inputs, "item_centres"))
    return posterior | {"item_factors": posterior["item_factors"].followed_by(new)}


def _outputs(model: PFEP, posterior: Posterior, text: ItemText) -> np.ndarray:
    """Chains × items × factors."""
    on_device = text.on_device()
    blank, apply = model.network_for(on_device)
    run, chains = jit(apply), range(posterior["user_factors"].shape[0])
    return np.stack([run(weights_from(posterior, WEIGHTS_SITE, blank, chain), on_device) for chain in chains])


def _gamma_factors(
    model: PFEP, posterior: Posterior, new: ItemText, old: ItemText, totals: np.ndarray
) -> Gamma:
    """The prior's shares of the median item's count, as uncertain as the old items' counts are varied."""
    shapes, old_shapes = (
        np.asarray(jax.jit(model.item_shapes)(_outputs(model, posterior, x))) for x in (new, old)
    )
    exposure = posterior["user_factors"].mean.sum(1, keepdims=True)
    # Items whose text points to few factors would crowd the top of every list that they reach.
    sharpness, old_sharpness = (np.sqrt(np.square(x / exposure).sum((0, 2))) for x in (shapes, old_shapes))
    level = np.minimum(np.median(old_sharpness) / sharpness, _MOST_LEVELLING)[:, None]
    mean = shapes / shapes.sum(2, keepdims=True) * level * np.float32(np.median(totals)) / exposure
    spread = np.float32(totals.var() / totals.mean() ** 2)
    return Gamma.matching(mean, mean**2 * ((1 + 1 / shapes) * (1 + spread) - 1))
