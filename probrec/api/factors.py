"""What a model has learned of the items: vectors, similar items, and each factor's items and words."""

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.api import frames
from probrec.data.vocabulary import Ids, Vocabulary
from probrec.errors import InputError, check_count, note_unused
from probrec.serving.fitted import Fitted
from probrec.serving.ranking import top_lists
from probrec.serving.scorers import FactorScorer


def vectors(fitted: Fitted) -> tuple[pd.DataFrame, pd.DataFrame]:
    scorer = fitted.scorer
    if not isinstance(scorer, FactorScorer):
        raise InputError(
            f"The score of {fitted.training.model} is no product of vectors. That of wmf or hpf is."
        )
    return _by_id(scorer.user_factors, fitted.users), _by_id(scorer.item_factors, fitted.items)


def _by_id(factors: np.ndarray, owners: Vocabulary) -> pd.DataFrame:
    return pd.DataFrame(factors, owners.ids.rename(owners.role), copy=True).add_prefix("f")


def similar_items(fitted: Fitted, ids: Ids, n: int) -> pd.DataFrame:
    check_count("n", n)
    items = fitted.items.indices(ids)
    is_described = None
    if fitted.text is None and not fitted.result.describes_unused_items:  # those would all be alike
        is_described = np.bincount(fitted.evidence.indices, minlength=len(fitted.items)) > 0
        undescribed = np.count_nonzero(~is_described[items])
        if undescribed:
            note_unused(f"{undescribed:,} of these items have no rows, so none is known to be like them.")
        items = items[is_described[items]]
    itself = sp.eye_array(len(fitted.items), dtype=bool, format="csr")
    chunks = top_lists(fitted.item_similarity, items, n, itself, is_described)
    return frames.joined(frames.lists_frame(chunk, fitted.items, fitted.items, "similar") for chunk in chunks)


def top_items(fitted: Fitted, n: int) -> pd.DataFrame:
    check_count("n", n)
    factors = fitted.result.factors()
    if factors is None:
        raise InputError(f"{fitted.training.model} has no factors.")
    chains = fitted.result.n_chains
    profiles = chains * factors.item_profiles()  # items × the factors of all the chains
    width = profiles.shape[1]

    # Each factor is ranked for as a user who has that factor alone.
    scorer = FactorScorer(np.eye(width, dtype=np.float32), profiles)
    owners = Vocabulary(range(width), "factor")
    chunks = top_lists(scorer, np.arange(width), n, sp.csr_array(scorer.shape, dtype=bool))
    frame = frames.joined(frames.lists_frame(chunk, owners, fitted.items) for chunk in chunks)
    chain, factor = divmod(frame["factor"], width // chains)
    frame["factor"] = factor
    frame.insert(0, "chain", chain)
    return frame


def top_words(fitted: Fitted, n: int) -> pd.DataFrame:
    check_count("n", n)
    scores = fitted.result.word_scores()
    if scores is None or fitted.text is None or fitted.text.lexicon is None:
        raise InputError("This model has no words of its own. ctmp and pfep have.")
    words = fitted.text.lexicon.words
    whole_words = np.flatnonzero(~words.str.endswith("-"))  # the others are stems
    order = np.argsort(-scores[..., whole_words], kind="stable")
    best = whole_words[order[..., :n]]  # chains × factors × n
    chain, factor, place = np.indices(best.shape).reshape(3, -1)
    word = best.ravel()
    columns = {"chain": chain, "factor": factor, "word": words[word], "rank": place + 1}
    return pd.DataFrame(columns | {"score": scores[chain, factor, word]})
