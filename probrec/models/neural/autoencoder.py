"""The multimodal text autoencoder."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy.sparse as sp

from probrec.data.interactions import Interactions
from probrec.errors import InputError, check_choice, check_flag, check_share
from probrec.inference.options import FitOptions
from probrec.memory import check_memory
from probrec.models.base import SearchSpace, label
from probrec.models.neural.base import Neural, dropout
from probrec.models.neural.layers import Array
from probrec.models.neural.results import Codes
from probrec.models.neural.text_inputs import ItemInputs, Titles
from probrec.serving.training import Settings
from probrec.sparse.blocks import row_blocks
from probrec.sparse.csr import as_ones
from probrec.text.encoders import Encoder

if TYPE_CHECKING:
    from probrec.models.neural.text_networks import Autoencoder

_EXCLUDED = 1e4  # taken from a logit, it leaves the item no share of the softmax
_BYTES_PER_UNIT = 40  # of the weights with their optimiser's state, and of a minibatch's working arrays


class AutoencoderInputs(NamedTuple):
    used: Array  # users × items, packed to one bit a pair
    items: ItemInputs


@dataclass(frozen=True, kw_only=True)
class TextAutoencoder(Neural[AutoencoderInputs, "Autoencoder"]):
    """An autoencoder of a user's items, which also reads their genres and, by a BiLSTM, their titles.

        shown = the user's items, less a random share `input_drop_rate`
        their other items ~ Multinomial(softmax of network(shown), over the items not shown)

    Args:
        ratings, genres, titles: The branches. The last two are on by default if the data has them.
        encoder: A BERT-type model or word vectors, for the titles' tokens. By default they are learned.
        loss: "multinomial", or the paper's "squared" error of the whole 0/1 row.
    """

    name = "text-autoencoder"
    result_kind = Codes
    default_batch_size = 256
    default_epochs = 40
    min_updates = 240
    space: ClassVar[SearchSpace] = {
        "width": (64, 512),
        "input_drop_rate": (0.1, 0.8),
        "weight_decay": (0.01, 3.0),
    }

    width: int = 256
    ratings: bool = True
    genres: bool | None = None
    titles: bool | None = None
    encoder: Encoder | None = field(default=None, compare=False)
    loss: str = "multinomial"
    input_drop_rate: float = 0.15
    drop_rate: float = 0.3
    weight_decay: float = 0.2
    learning_rate: float = 0.007

    def __call__(self, inputs: AutoencoderInputs, rows: jax.Array) -> None:
        used = _unpacked(inputs.used[rows], inputs.items.n_items)
        kept = dropout(self.input_drop_rate)(used)
        shown = (kept > 0).astype(float)
        scores = self.network(inputs)(shown, inputs.items, dropout(self.drop_rate))
        with self.minibatch_scale(inputs, len(rows)), numpyro.plate("user", len(rows)):
            if self.loss == "squared":
                numpyro.sample("used", dist.Normal(scores, 1.0).to_event(1), obs=used)
            else:
                numpyro.factor("used", self._multinomial(scores + inputs.items.offsets, used, shown))

    def _multinomial(self, logits: Array, used: jax.Array, shown: Array) -> jax.Array:
        """Each user's log likelihood, over the root of their length so that heavy users do not rule."""
        given = shown if self.input_drop_rate else 0.0  # if nothing is hidden, all the items are targets
        log_shares = jax.nn.log_softmax(logits - _EXCLUDED * given)
        log_likelihood = ((used - given) * log_shares).sum(1)
        return log_likelihood * jax.lax.rsqrt(used.sum(1) + 1)

    def resolve(self, data: Interactions) -> Self:
        has_text = data.titles is not None and bool((data.titles != "").any())
        genres = _is_on("genres", self.genres, data.features is not None, option="features")
        titles = _is_on("titles", self.titles, has_text or self.encoder is not None, option="text")
        if not (self.ratings or genres or titles):
            raise InputError("At least one branch must be on.")
        return replace(self, genres=genres, titles=titles)

    @property
    def labels_read(self) -> tuple[str, ...]:
        return () if self.genres is False else ("features",)

    def inputs(self, data: Interactions, options: FitOptions) -> AutoencoderInputs:
        self._check_room(data)
        offsets = np.zeros(data.n_items, np.float32)
        if self.loss == "multinomial":  # the network then learns only how a user differs from the crowd
            offsets = np.log(data.item_users + 0.5, dtype=np.float32)
        labels = data.label_rows("item") if self.genres else None
        genres = None if labels is None else labels.toarray()
        titles = Titles.of(data, self.encoder) if self.titles else None
        return AutoencoderInputs(_packed(data.matrix), ItemInputs(offsets, genres, titles))

    def n_examples(self, inputs: AutoencoderInputs) -> int:
        return len(inputs.used)

    def module(self, inputs: AutoencoderInputs) -> "Autoencoder":
        from probrec.models.neural.text_networks import Autoencoder

        return Autoencoder(inputs.items, self.width, self.ratings)

    def summarise(self, module: "Autoencoder", inputs: AutoencoderInputs) -> Mapping[str, Array]:
        """The decoder is linear, so the scores are a product of the users' codes and its weights."""
        item_side = module.item_side(inputs.items)

        def code_of(packed_row: jax.Array) -> jax.Array:
            used = _unpacked(packed_row[None], inputs.items.n_items)
            return module.coder(used, item_side)[0]

        decoder = module.coder.decoder
        assert decoder.bias is not None
        return {
            "user_factors": jax.lax.map(code_of, inputs.used, batch_size=self.default_batch_size),
            "item_factors": decoder.kernel[...].T,
            "item_bias": (decoder.bias[...] + inputs.items.offsets)[:, None],
            "item_side": item_side,
        }

    def settings(self) -> Settings:
        return super().settings() | {"encoder": label(self.encoder)}

    def _check_room(self, data: Interactions) -> None:
        row_bytes = data.n_users * data.n_items / 4  # a bit a pair, on the host and on the device
        unit_bytes = _BYTES_PER_UNIT * data.n_items * (self.width + self.default_batch_size)
        what = f"{self.name} on {data.n_users:,} users and {data.n_items:,} items"
        check_memory(row_bytes + unit_bytes, what, "Use wmf or hpf.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_widths("width")
        self._check(check_flag, "ratings", "genres", "titles")
        self._check(check_share, "input_drop_rate")
        check_choice("loss", self.loss, ("multinomial", "squared"))


def _is_on(branch: str, setting: bool | None, is_in_data: bool, option: str) -> bool:
    if setting and not is_in_data:
        raise InputError(
            f"The branch {branch} needs an item table: items= and {option}= (--items, --{option})."
        )
    return is_in_data if setting is None else setting


def _packed(matrix: sp.csr_array) -> np.ndarray:
    n_users, n_items = matrix.shape
    packed = []
    for block in row_blocks(np.arange(n_users), n_items):
        is_used = as_ones(matrix[block]).toarray() > 0
        packed.append(np.packbits(is_used, axis=1))
    return np.concatenate(packed)


def _unpacked(rows: Array, n_items: int) -> jax.Array:
    return jnp.unpackbits(rows, axis=1, count=n_items).astype(float)
