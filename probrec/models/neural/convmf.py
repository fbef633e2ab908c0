"""Convolutional matrix factorization (Kim, Park, Oh, Lee and Yu 2016)."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist

from probrec.data.interactions import Interactions
from probrec.errors import InputError, check_non_negative, check_positive
from probrec.models.base import label
from probrec.models.factors import typical_length
from probrec.models.gaussian.likelihoods import gram, rated_term, standard_ratings, used_term
from probrec.models.gaussian.wmf import WMF
from probrec.models.neural.base import EitherTask, Inputs, dropping
from probrec.sparse.sums import term_sums
from probrec.text.sequences import Sequences


@dataclass(frozen=True, kw_only=True)
class ConvMF(EitherTask):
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
    usual_batch, usual_epochs, fewest_updates = 128, 12, 100
    space: ClassVar = {"user_regularization": (3.0, 300.0), "item_regularization": (3.0, 300.0)}

    factors: int = 50
    user_regularization: float | None = None
    item_regularization: float | None = None
    confidence: float | None = None
    tokens: int = 300
    embedding: int = 32
    filters: int = 32
    encoder: Any = None
    drop_rate: float = 0.2
    weight_decay: float = 0.03

    def __call__(self, inputs: Inputs, rows: Any = None) -> None:
        """With `rows`, only those items' prior, which is all that the network's weights meet."""
        assert self.user_regularization is not None
        assert self.item_regularization is not None
        tokens = inputs["tokens"] if rows is None else inputs["tokens"][rows]
        centres = self.network(inputs)(tokens, dropping(self.drop_rate))
        prior = dist.Normal(centres, self.item_regularization**-0.5).to_event(1)
        with (
            numpyro.handlers.scale(scale=self.examples(inputs) / len(tokens)),
            numpyro.plate("item", len(tokens)),
        ):
            beta = numpyro.sample(
                "item_factors", prior, obs=None if rows is None else inputs["item_factors"][rows]
            )
        if rows is not None:
            return
        with numpyro.plate("user", inputs["counts"].shape[0]):
            prior = dist.Normal(0.0, self.user_regularization**-0.5).expand([self.factors]).to_event(1)
            theta = numpyro.sample("user_factors", prior)
        term = rated_term if self.predicts_ratings else partial(used_term, self.confidence)
        zeros = 0 if self.predicts_ratings else (gram(theta) * gram(beta)).sum() / 2
        numpyro.factor("counts", term_sums(term, inputs["counts"], theta, beta).sum() - zeros)

    def resolve(self, data: Any) -> Self:
        wmf = WMF(confidence=self.confidence).resolve(data)
        usual: Any = min(20.0, typical_length(data) / 3) if self.predicts_ratings else wmf.regularization
        tilt = 1.4 if self.predicts_ratings else 1
        return replace(
            self,
            user_regularization=self.user_regularization or usual * tilt,
            item_regularization=self.item_regularization or usual / tilt,
            confidence=None if self.predicts_ratings else wmf.confidence,
        )

    def inputs(self, data: Interactions, words: Sequences | None = None) -> Inputs:
        words = words or Sequences.learn(data, self.tokens)
        counts = standard_ratings(data.matrix, True)[0] if self.predicts_ratings else data.counts
        return {
            "tokens": words.tokens,
            "words": words.embedding(self.encoder, self.embedding),
            "counts": counts,
        }

    def examples(self, inputs: Inputs) -> int:
        return len(inputs["tokens"])

    def module(self, inputs: Inputs) -> Any:
        from probrec.models.neural.text_networks import Convolution

        return Convolution(*np.shape(inputs["words"]), self.filters, self.factors)  # type: ignore[call-arg]

    def summarise(self, module: Any, inputs: Inputs) -> dict[str, jax.Array]:
        return {
            "item_centres": jax.lax.map(
                lambda text: module(text[None])[0], inputs["tokens"], batch_size=self.usual_batch
            )
        }

    def settings(self) -> dict[str, Any]:
        return vars(self) | {"encoder": label(self.encoder)}

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_widths("factors", "tokens", "embedding", "filters")
        self._check(check_positive, "user_regularization", "item_regularization")
        self._check(check_non_negative, "confidence")
        if self.encoder is not None and label(self.encoder) != str(self.encoder):
            raise InputError("convmf's encoder is the path of a file of word vectors.")
