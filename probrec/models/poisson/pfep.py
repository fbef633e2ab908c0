"""Poisson factorization with an embedding prior."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpyro

from probrec.data.interactions import Interactions
from probrec.errors import InputError, check_choice, check_count, check_flag, check_positive
from probrec.models.base import label
from probrec.models.factors import Data, check_factors, default_factors
from probrec.models.poisson.hpf import HPF
from probrec.models.poisson.text_layer import blank_weights, linear, squares
from probrec.models.poisson.text_prior import TextModel
from probrec.sparse.counts import TextData
from probrec.text.item_text import ItemText

if TYPE_CHECKING:
    from probrec.models.poisson.pfep_network import Network

WEIGHTS_SITE = "network$params"
_FACTORS_A_COUNT = 6  # of the default strength, which makes the prior about as strong as HPF's
_SMALLEST_SHARE = 1e-6


@dataclass(frozen=True)
class PFEP(TextModel):
    """Poisson factorization whose items take their prior from their text, and which scores new items.

    With η[i] = network(text[i]), it is HPF but for

        item_factors[i, k] ~ Gamma(item_shape + strength × shares(η[i])[k], item_rate[i])

    or, with prior="normal", the thesis's model, in which the item factors are point estimates:

        item_factors[i, k] ~ Normal(η[i, k], variance 1 / strength), positive
        user_factors[u, k] ~ Gamma(user_shape, mean_user_rate)

    Args:
        encoder: A file of word vectors, a BERT-type model's name or folder, a matrix, or a function of texts.
        words: Whether the network also reads the catalogue's own words. With an encoder, by default not
            for the normal prior or your own network.
        network: An NNX module on the encoder's vectors, or a function (width, factors, rngs=) that makes one.
        diagonal: One weight a factor. By default for the normal prior, if the encoder's width is `factors`.
        strength: By default factors / 6 for the Gamma prior, and 2 × the mean count an item for the normal.
        ridge: The penalty on the squares of the network's weights.
        weight_steps: Steps of each update of the weights, by conjugate gradient or, for your network, Adam.
    """

    name = "pfep"
    space: ClassVar = {"factors": (8, 256), "strength": (1.0, 100.0), "user_shape": (0.01, 1.0)}

    factors: int | None = None
    encoder: Any = field(default=None, compare=False)
    prior: str = "gamma"
    strength: float | None = None
    words: bool | None = None
    network: Any = field(default=None, compare=False)
    diagonal: bool | None = None
    ridge: float = 1.5
    weight_steps: int | None = None
    user_shape: float = 0.1
    item_shape: float = 0.02
    mean_user_rate: float | None = None
    mean_item_rate: float | None = None

    def __call__(self, data: Data) -> None:
        from numpyro.contrib.module import nnx_module

        model, text = self.resolve(data), self.text_of(data)
        network = nnx_module("network", model.module(text))
        numpyro.factor("ridge", -model.weight_precision * squares(network.args[0]) / 2)
        if self.prior == "normal":
            model._observe_around(network(text), data, numpyro.plate("item", data.n_items))
        else:
            model.without_text().declare(data, item_shape=model.item_shapes(network(text)))

    def item_shapes(self, outputs: jax.Array) -> jax.Array:
        assert self.strength is not None
        positive = jnp.maximum(outputs, _SMALLEST_SHARE)
        return self.item_shape + self.strength * (positive / positive.sum(-1, keepdims=True))

    @property
    def weight_precision(self) -> float:
        """`ridge` on the scale of the log density."""
        assert self.strength is not None
        return self.ridge * self.strength

    def without_text(self) -> HPF:
        """The HPF whose item factors have the same prior mean and total shape."""
        assert self.strength is not None
        assert self.factors is not None
        shape = self.item_shape + self.strength / self.factors
        rates = {"mean_user_rate": self.mean_user_rate, "mean_item_rate": self.mean_item_rate}
        return HPF(self.factors, user_shape=self.user_shape, item_shape=shape, **rates)  # type: ignore[arg-type]

    def module(self, text: TextData) -> Any:
        from probrec.models.poisson import pfep_network as prior

        if self.network is None:
            return prior.TextLayer(self.network_for(text)[0])
        assert text.vectors is not None
        assert self.factors is not None
        return prior.OnVectors(self.network, text.vectors.shape[1], self.factors)

    def network_for(self, text: TextData) -> "Network":
        """The module's first weights, and the module as a function of them."""
        assert self.factors is not None
        if self.network is not None:
            from probrec.models.poisson.pfep_network import as_function

            return as_function(self.module(text))
        is_square = text.vectors is not None and text.vectors.shape[1] == self.factors
        if self.diagonal and not is_square:
            raise InputError("diagonal needs an encoder that gives as many numbers as there are factors.")
        diagonal = is_square and self.prior == "normal" if self.diagonal is None else self.diagonal
        return blank_weights(text, self.factors, diagonal), linear

    def encode(self, data: Interactions) -> ItemText:
        if self.encoder is None and (self.network is not None or self.words is False):
            raise InputError("Your own network, and words=False, each need an encoder.")
        usual = self.encoder is None or (self.prior == "gamma" and self.network is None)
        return ItemText.learn(
            data, "weights" if (usual if self.words is None else self.words) else None, self.encoder
        )

    @property
    def latent_sites(self) -> tuple[str, ...]:
        return ("user_factors", *("user_rate", "item_rate") * (self.prior == "gamma"))

    def resolve(self, data: Data) -> Self:
        model = replace(self, factors=(factors := self.factors or default_factors(data)))
        if self.prior == "normal":
            return model._scaled_to(data)
        model = replace(model, strength=self.strength or factors / _FACTORS_A_COUNT)
        hpf = model.without_text().resolve(data)
        rates: Any = {"mean_user_rate": hpf.mean_user_rate, "mean_item_rate": hpf.mean_item_rate}
        return replace(model, **rates)

    def settings(self) -> dict[str, Any]:
        return vars(self) | {"encoder": label(self.encoder), "network": label(self.network)}

    @classmethod
    def restore(cls, settings: dict[str, Any], given: Any) -> Any:
        if settings["network"] is None:
            return cls(**settings)
        network = getattr(given, "network", None)
        return None if network is None else cls(**{**settings, "network": network})

    def __post_init__(self) -> None:
        check_factors(self.factors)
        check_choice("prior", self.prior, ("gamma", "normal"))
        self._check(
            check_positive,
            "strength",
            "ridge",
            "user_shape",
            "item_shape",
            "mean_user_rate",
            "mean_item_rate",
        )
        self._check(check_flag, "words", "diagonal")
        self._check(check_count, "weight_steps")
        if self.network is not None and (not callable(self.network) or self.words or self.diagonal):
            raise InputError("network must be a Flax NNX module or make one, and takes no words or diagonal.")
