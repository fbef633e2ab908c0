"""The multimodal text autoencoder."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy.sparse as sp

from probrec.data.interactions import Interactions
from probrec.errors import InputError, check_choice, check_flag, check_share
from probrec.memory import check_memory
from probrec.models.base import label
from probrec.models.neural.base import Inputs, Neural, dropping
from probrec.sparse.blocks import row_blocks
from probrec.sparse.csr import as_ones
from probrec.text.sequences import Sequences, token_features

_TITLE_TOKENS = 10


@dataclass(frozen=True, kw_only=True)
class TextAutoencoder(Neural):
    """An autoencoder of a user's items, which also reads their genres and, by a BiLSTM, their titles.

        shown = the user's items, less a random share `input_drop_rate`
        their other items ~ Multinomial(softmax of network(shown), over the items not shown)

    Args:
        ratings, genres, titles: The branches. The last two are on by default if the data has them.
        encoder: A BERT-type model or word vectors, for the titles' tokens. By default they are learned.
        loss: "multinomial", or the paper's "squared" error of the whole 0/1 row.
    """

    name = "text-autoencoder"
    usual_batch, usual_epochs, fewest_updates = 256, 40, 240
    space: ClassVar = {"width": (64, 512), "input_drop_rate": (0.1, 0.8), "weight_decay": (0.01, 3.0)}

    width: int = 256
    ratings: bool = True
    genres: bool | None = None
    titles: bool | None = None
    encoder: Any = field(default=None, compare=False)
    loss: str = "multinomial"
    input_drop_rate: float = 0.15
    drop_rate: float = 0.3
    weight_decay: float = 0.2
    learning_rate: float = 0.007

    def __call__(self, inputs: Inputs, rows: jax.Array) -> None:
        used = unpacked(inputs["rows"][rows], len(inputs["popularity"]))
        shown = (dropping(self.input_drop_rate)(used) > 0).astype(float)
        scores = self.network(inputs)(shown, inputs, dropping(self.drop_rate))
        with (
            numpyro.handlers.scale(scale=self.examples(inputs) / len(rows)),
            numpyro.plate("user", len(rows)),
        ):
            if self.loss == "squared":
                numpyro.sample("used", dist.Normal(scores, 1.0).to_event(1), obs=used)
            else:
                given = shown * bool(self.input_drop_rate)
                logs = jax.nn.log_softmax(scores + inputs["popularity"] - 1e4 * given)
                numpyro.factor("used", ((used - given) * logs).sum(1) * jax.lax.rsqrt(used.sum(1) + 1))

    def resolve(self, data: Any) -> Self:
        has_titles = self.encoder is not None or (data.titles is not None and bool((data.titles != "").any()))
        for branch, is_there, how in (
            ("genres", data.features is not None, "features"),
            ("titles", has_titles, "text"),
        ):
            if getattr(self, branch) and not is_there:
                raise InputError(
                    f"The branch {branch} needs an item table: items= and {how}= (--items, --{how})."
                )
        model = replace(
            self,
            genres=data.features is not None if self.genres is None else self.genres,
            titles=has_titles if self.titles is None else self.titles,
        )
        if not (model.ratings or model.genres or model.titles):
            raise InputError("At least one branch must be on.")
        return model

    def inputs(self, data: Interactions) -> Inputs:
        size = data.n_users * data.n_items / 4 + 40 * data.n_items * (self.width + self.usual_batch)
        check_memory(
            size, f"{self.name} on {data.n_users:,} users and {data.n_items:,} items", "Use wmf or hpf."
        )
        offsets = np.log(data.item_users + 0.5, dtype=np.float32) * (self.loss != "squared")
        inputs = {"rows": packed(data.matrix), "popularity": offsets}
        if self.genres:
            inputs["genres"] = data.label_rows("item").toarray()  # type: ignore[union-attr]
        if self.titles and self.encoder is None:
            words = Sequences.learn(data, _TITLE_TOKENS)
            inputs |= {
                "tokens": words.tokens,
                "lengths": (words.tokens > 0).sum(1),
                "words": np.zeros(words.size),
            }
        elif self.titles:
            inputs["tokens"], inputs["lengths"] = token_features(self.encoder, data, _TITLE_TOKENS)
        return inputs

    @property
    def labels_read(self) -> tuple[str, ...]:
        return () if self.genres is False else ("features",)

    def examples(self, inputs: Inputs) -> int:
        return len(inputs["rows"])

    def module(self, inputs: Inputs) -> Any:
        from probrec.models.neural.text_networks import Autoencoder

        return Autoencoder(inputs, self.width, self.ratings)

    def summarise(self, module: Any, inputs: Inputs) -> dict[str, jax.Array]:
        side, decoder = module.item_side(inputs), module.coder.decoder
        codes = jax.lax.map(
            lambda row: module.coder(unpacked(row[None], len(side)), side)[0],
            inputs["rows"],
            batch_size=self.usual_batch,
        )
        bias = (decoder.bias[...] + inputs["popularity"])[:, None]
        return {
            "user_factors": codes,
            "item_factors": decoder.kernel[...].T,
            "item_bias": bias,
            "item_side": side,
        }

    def settings(self) -> dict[str, Any]:
        return vars(self) | {"encoder": label(self.encoder)}

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_widths("width")
        self._check(check_flag, "ratings", "genres", "titles")
        self._check(check_share, "input_drop_rate")
        check_choice("loss", self.loss, ("multinomial", "squared"))


def packed(matrix: sp.csr_array) -> np.ndarray:
    """One bit a pair."""
    blocks = row_blocks(np.arange(matrix.shape[0]), matrix.shape[1])
    return np.concatenate([np.packbits(as_ones(matrix[block]).toarray() > 0, axis=1) for block in blocks])


def unpacked(rows: jax.Array, n_items: int) -> jax.Array:
    return jnp.unpackbits(rows, axis=1, count=n_items).astype(float)
