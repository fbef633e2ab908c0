"""Convolutional matrix factorization (Kim, Park, Oh, Lee and Yu 2016)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, ClassVar, Self

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist

from probrec.data.interactions import Interactions
from probrec.data.lexicon import Lexicon
from probrec.distributions.gaussian import gram, used_term
from probrec.errors import InputError, check_non_negative, check_positive
from probrec.files import FilePath
from probrec.inference.options import FitOptions
from probrec.models.base import EngineSpec, SearchSpace, Trained, label
from probrec.models.engines import iterate
from probrec.models.factors import typical_length
from probrec.models.gaussian.ratings import standard_ratings
from probrec.models.gaussian.wmf import WMF
from probrec.models.neural.base import EitherTask, dropout
from probrec.models.neural.layers import Array, saved_weight
from probrec.models.neural.results import ConvolvedFactors
from probrec.models.neural.scorers import factor_scorer
from probrec.models.neural.text_inputs import Documents
from probrec.serving.abilities import NewItems
from probrec.serving.posterior import Point, Posterior, marginal
from probrec.serving.results import Result
from probrec.serving.training import Settings
from probrec.sparse.sums import term_sums
from probrec.text.item_text import ItemText
from probrec.text.sequences import Sequences

if TYPE_CHECKING:
    from probrec.models.neural.convmf_engine import ConvMFAscent
    from probrec.models.neural.text_networks import Convolution

_MAX_DEFAULT_PRECISION = 20.0  # for ratings
_USER_TILT = 1.4  # for ratings, the users' default precision is so many times larger, and the items' smaller


@dataclass(frozen=True, kw_only=True)
class ConvMF(EitherTask[Documents, "Convolution"]):
    """Matrix factorization whose items take their prior from a convolution of their text, as new ones do.

        user_factors[u] ~ Normal(0, precision user_regularization)
        item_factors[i] ~ Normal(network(text[i]), precision item_regularization)
        standardised rating[u, i] ~ Normal(user_factors[u] · item_factors[i], 1), or WMF's likelihood

    Args:
        task: "ratings" or "lists". By default, ratings if the data has them.
        confidence: For lists, as in WMF.
        tokens, embedding, filters: The most words of a text, their width, and the filters of each of the
            widths 3, 4 and 5. The paper has 300, 200 and 100.
        encoder: A file of word vectors to start the embedding from, which sets its width.
    """

    name = "convmf"
    result_kind = ConvolvedFactors
    default_batch_size = 128
    default_epochs = 12
    min_updates = 100
    space: ClassVar[SearchSpace] = {"user_regularization": (3.0, 300.0), "item_regularization": (3.0, 300.0)}

    factors: int = 50
    user_regularization: float | None = None
    item_regularization: float | None = None
    confidence: float | None = None
    tokens: int = 300
    embedding: int = 32
    filters: int = 32
    encoder: FilePath | None = None
    drop_rate: float = 0.2
    weight_decay: float = 0.03

    def __call__(self, inputs: Documents, rows: jax.Array | None = None) -> None:
        """With `rows`, only those items' prior, which is all that the network's weights meet."""
        if rows is not None:
            assert inputs.item_factors is not None
            with self.minibatch_scale(inputs, len(rows)):
                self._item_factors(inputs, inputs.tokens[rows], observed=inputs.item_factors[rows])
            return

        assert inputs.values is not None
        assert self.user_regularization is not None
        beta = self._item_factors(inputs, inputs.tokens)
        with numpyro.plate("user", inputs.values.shape[0]):
            prior = dist.Normal(0.0, self.user_regularization**-0.5).expand([self.factors])
            theta = numpyro.sample("user_factors", prior.to_event(1))
        if self.predicts_ratings:
            numpyro.factor("counts", term_sums(partial(used_term, None), inputs.values, theta, beta).sum())
        else:
            as_if_all_zero = -(gram(theta) * gram(beta)).sum() / 2
            of_used_pairs = term_sums(partial(used_term, self.confidence), inputs.values, theta, beta)
            numpyro.factor("counts", as_if_all_zero + of_used_pairs.sum())

    def _item_factors(self, inputs: Documents, tokens: Array, observed: Array | None = None) -> jax.Array:
        assert self.item_regularization is not None
        centres = self.network(inputs)(tokens, dropout(self.drop_rate))
        with numpyro.plate("item", len(tokens)):
            prior = dist.Normal(centres, self.item_regularization**-0.5)
            return numpyro.sample("item_factors", prior.to_event(1), obs=observed)

    def resolve(self, data: Interactions) -> Self:
        if self.predicts_ratings:
            precision = min(_MAX_DEFAULT_PRECISION, typical_length(data) / 3)
            return self._with_defaults(precision * _USER_TILT, precision / _USER_TILT, confidence=None)
        wmf = WMF(confidence=self.confidence).resolve(data)
        return self._with_defaults(wmf.regularization, wmf.regularization, wmf.confidence)

    def _with_defaults(self, user: float | None, item: float | None, confidence: float | None) -> Self:
        return replace(
            self,
            user_regularization=self.user_regularization or user,
            item_regularization=self.item_regularization or item,
            confidence=confidence,
        )

    def inputs(self, data: Interactions, options: FitOptions) -> Documents:
        return self._documents(data, Sequences.learn(data, self.tokens))

    def _documents(self, data: Interactions, texts: Sequences) -> Documents:
        if self.predicts_ratings:
            values, _ = standard_ratings(data.matrix, centred=True)
        else:
            values = data.counts
        return Documents(texts.tokens, texts.embedding(self.encoder, self.embedding), values)

    def n_examples(self, inputs: Documents) -> int:
        return len(inputs.tokens)

    def module(self, inputs: Documents) -> "Convolution":
        from probrec.models.neural.text_networks import Convolution

        n_words, word_width = inputs.word_vectors.shape
        return Convolution(n_words, word_width, self.filters, self.factors)

    def summarise(self, module: "Convolution", inputs: Documents) -> Mapping[str, Array]:
        def centre_of(text: jax.Array) -> jax.Array:
            return module(text[None])[0]

        return {"item_centres": jax.lax.map(centre_of, inputs.tokens, batch_size=self.default_batch_size)}

    @property
    def engines(self) -> Mapping[str, EngineSpec]:
        return {"svi": replace(super().engines["svi"], is_hand_written=True)}

    def result(self, posterior: Posterior, data: Interactions) -> Result:
        assert self.user_regularization is not None
        posterior = posterior | self.data_sites(posterior, data)
        scorer = factor_scorer(posterior)
        return ConvolvedFactors.of(scorer, posterior, self.user_regularization, self.confidence)

    def _train(self, data: Interactions, options: FitOptions) -> Trained:
        """The fit leaves out the items that nobody has used, as their zeros are no evidence."""
        texts = Sequences.learn(data, self.tokens)
        used = data.without_unused_items()
        model = self.resolve(used)
        inputs = model._documents(used, replace(texts, tokens=texts.tokens[data.used_items]))
        engine = model._engine(inputs, options)
        trained = iterate(model, engine, used, options, partial(model.result, data=used))

        posterior = trained.result.posterior
        if used.n_items < data.n_items:
            factors = model._centres(posterior, texts.tokens)
            factors[:, data.used_items] = posterior["item_factors"].mean
            posterior = posterior | {"item_factors": Point(factors)}
        return replace(
            trained,
            result=model.result(posterior, used),
            notes=[model.describe_size(posterior)],
            text=ItemText(Lexicon(texts.words, None)),
        )

    def _engine(self, inputs: Documents, options: FitOptions) -> "ConvMFAscent":
        from probrec.inference.svi.networks import NetworkSVI
        from probrec.models.neural.convmf_engine import ConvMFAscent, RidgeSettings

        assert inputs.values is not None
        assert self.user_regularization is not None
        assert self.item_regularization is not None
        settings = RidgeSettings(
            factors=self.factors,
            user_precision=float(self.user_regularization),
            item_precision=float(self.item_regularization),
            confidence=None if self.confidence is None else float(self.confidence),
        )
        texts = inputs._replace(values=None)
        pretrained = {"words.embedding": np.asarray(inputs.word_vectors)}
        schedule = self.schedule(texts, options)
        svi = NetworkSVI(self._item_side, texts, schedule, options.optimizer, pretrained)
        return ConvMFAscent(svi, inputs.values, settings)

    @property
    def _item_side(self) -> Self:
        """Without the settings that the network never meets, so that it is compiled once for all of them."""
        return replace(self, user_regularization=None, confidence=None)

    def add_items(self, result: Result, new: NewItems) -> tuple[Result, ItemText]:
        """A new item's factors are the network's output for its text."""
        assert new.old_text.lexicon is not None
        texts = Sequences.of(new.titles.tolist(), new.old_text.lexicon.words, self.tokens)
        centres = Point(self._centres(result.posterior, texts.tokens))
        item_factors = marginal(result.posterior, "item_factors", Point).followed_by(centres)
        posterior = result.posterior | {"item_factors": item_factors}
        return replace(result, scorer=self.scorer(posterior), posterior=posterior), new.old_text

    def _centres(self, posterior: Posterior, tokens: np.ndarray) -> np.ndarray:
        """Chains × texts × factors, from the trained network."""
        from probrec.inference.svi.networks import summarise_chains

        word_vectors = saved_weight(posterior, "words.embedding")[0]
        return summarise_chains(self._item_side, posterior, Documents(tokens, word_vectors), "item_centres")

    def settings(self) -> Settings:
        return super().settings() | {"encoder": label(self.encoder)}

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_widths("factors", "tokens", "embedding", "filters")
        self._check(check_positive, "user_regularization", "item_regularization")
        self._check(check_non_negative, "confidence")
        if not isinstance(self.encoder, str | PathLike | None):
            raise InputError("convmf's encoder is the path of a file of word vectors.")
