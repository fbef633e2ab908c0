"""Poisson factorization with an embedding prior."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, ClassVar, Self

import numpyro

from probrec.data.interactions import Interactions
from probrec.data.model_data import TextData
from probrec.errors import InputError, check_choice, check_count, check_flag, check_positive
from probrec.inference.updates.gamma_prior import GammaPrior
from probrec.models.base import EngineSpec, label
from probrec.models.factors import Data, check_factors, default_factors
from probrec.models.poisson import normal_items, pfep_new_items
from probrec.models.poisson.hpf import HPF
from probrec.models.poisson.normal_items import NormalPrior
from probrec.models.poisson.pfep_engine import GammaAscent, NetworkSettings, NormalAscent, ShapePrior
from probrec.models.poisson.results import GammaFactors, pfep_word_site
from probrec.models.poisson.text_layer import Network, linear_network, sum_of_squares
from probrec.models.poisson.text_prior import KnownItems, TextModel
from probrec.serving.posterior import Posterior, Structure
from probrec.serving.results import FactorPosterior, WordSite
from probrec.serving.training import Settings
from probrec.text.encoders import Encoder
from probrec.text.item_text import ItemText

if TYPE_CHECKING:
    from probrec.models.poisson.pfep_network import OnVectors, TextLayer

_FACTORS_PER_STRENGTH = 6  # by default, which makes the Gamma prior about as strong as HPF's
_DEFAULT_CONJUGATE_GRADIENT_STEPS = 1
_DEFAULT_ADAM_STEPS = 15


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
    result_kind = GammaFactors
    space: ClassVar = {"factors": (8, 256), "strength": (1.0, 100.0), "user_shape": (0.01, 1.0)}

    factors: int | None = None
    encoder: Encoder | None = field(default=None, compare=False)
    prior: str = "gamma"
    strength: float | None = None
    words: bool | None = None
    network: Callable[..., object] | None = field(default=None, compare=False)
    diagonal: bool | None = None
    ridge: float = 1.5
    weight_steps: int | None = None
    user_shape: float = 0.1
    item_shape: float = 0.02
    mean_user_rate: float | None = None
    mean_item_rate: float | None = None

    def __call__(self, data: Data) -> None:
        from numpyro.contrib.module import nnx_module  # Flax is slow to import

        model = self.resolve(data)
        text = self.text_of(data)
        network = nnx_module("network", model._module(text))
        weights = network.args[0]
        numpyro.factor("ridge", -model.weight_precision * sum_of_squares(weights) / 2)
        outputs = network(text)  # items × factors
        if self.prior == "normal":
            item_plate = numpyro.plate("item", data.n_items)
            normal_items.declare(outputs, NormalPrior.of(model, data), data, item_plate)
        else:
            model.without_text().declare(data, item_shape=model.shape_prior.shapes(outputs))

    @property
    def latent_sites(self) -> tuple[str, ...]:
        if self.prior == "normal":
            return ("user_factors",)
        return "user_factors", "user_rate", "item_rate"

    # The parts of a resolved model

    @property
    def shape_prior(self) -> ShapePrior:
        assert self.strength is not None
        return ShapePrior(float(self.item_shape), float(self.strength))

    @property
    def weight_precision(self) -> float:
        """`ridge` on the scale of the log density."""
        assert self.strength is not None
        return float(self.ridge * self.strength)

    def without_text(self) -> HPF:
        """The HPF whose item factors have the same prior mean and total shape."""
        assert self.strength is not None
        assert self.factors is not None
        return HPF(
            self.factors,
            user_shape=self.user_shape,
            item_shape=self.item_shape + self.strength / self.factors,
            mean_user_rate=self.mean_user_rate,
            mean_item_rate=self.mean_item_rate,
        )

    def _module(self, text: TextData) -> "TextLayer | OnVectors":
        """The network as a Flax module, for the declaration."""
        from probrec.models.poisson.pfep_network import OnVectors, TextLayer

        if self.network is None:
            return TextLayer(self._linear_network(text).first_weights)
        assert text.vectors is not None
        assert self.factors is not None
        return OnVectors(self.network, text.vectors.shape[1], self.factors)

    def _network(self, text: TextData) -> Network:
        """The network as a function of its weights, for which the linear layer needs no Flax."""
        if self.network is None:
            return self._linear_network(text)
        from probrec.models.poisson.pfep_network import as_function

        return as_function(self._module(text))

    def _linear_network(self, text: TextData) -> Network:
        assert self.factors is not None
        is_square = text.vectors is not None and text.vectors.shape[1] == self.factors
        if self.diagonal and not is_square:
            raise InputError("diagonal needs an encoder that gives as many numbers as there are factors.")
        diagonal = self.diagonal
        if diagonal is None:
            diagonal = is_square and self.prior == "normal"
        return linear_network(text, self.factors, diagonal)

    # Its text

    def encode(self, data: Interactions) -> ItemText:
        if self.encoder is None and (self.network is not None or self.words is False):
            raise InputError("Your own network, and words=False, each need an encoder.")
        reads_words = self.words
        if reads_words is None:
            reads_words = self.encoder is None or (self.prior == "gamma" and self.network is None)
        return ItemText.learn(data, "weights" if reads_words else None, self.encoder)

    def new_item_sites(self, posterior: Posterior, known: KnownItems, new: ItemText) -> Posterior:
        text = new.on_device()
        network = self._network(text)
        if self.prior == "normal":
            return pfep_new_items.point_factors(network, posterior, text)
        return pfep_new_items.gamma_factors(network, self.shape_prior, posterior, known, text)

    def word_site(self, posterior: Posterior) -> WordSite | None:
        return pfep_word_site(posterior)

    # Its engines

    @property
    def engines(self) -> Mapping[str, EngineSpec]:
        return {"cavi": self.cavi, **super().engines}

    def coordinate_ascent(self, data: Interactions, dropout: float = 0.0) -> GammaAscent | NormalAscent:
        model = self.resolve(data)
        text = self.text_of(data)
        default_steps = _DEFAULT_CONJUGATE_GRADIENT_STEPS if self.network is None else _DEFAULT_ADAM_STEPS
        steps = self.weight_steps or default_steps
        settings = NetworkSettings(model._network(text), text, self.ridge, model.weight_precision, steps)
        if self.prior == "normal":
            return NormalAscent(NormalPrior.of(model, data), settings, data, dropout)
        hpf = model.without_text().coordinate_ascent(data, dropout)
        return GammaAscent(hpf, model.shape_prior, settings, data)

    def result(self, posterior: Posterior, structure: Structure, is_conjugate: bool) -> FactorPosterior:
        if not is_conjugate:
            return super().result(posterior, structure, is_conjugate)
        words = self.word_site(posterior)
        if self.prior == "normal":
            assert self.mean_user_rate is not None
            user_prior = GammaPrior(float(self.user_shape), float(self.mean_user_rate))
            return GammaFactors.of(posterior, structure, user_prior, None, words)
        hpf = self.without_text().resolved_settings()
        item_prior = replace(hpf.item_prior, shape=float(self.item_shape))  # the least that any text gives
        return GammaFactors.of(posterior, structure, hpf.user_prior, item_prior, words)

    # Its settings

    def resolve(self, data: Data) -> Self:
        if self.prior == "normal":
            return replace(self, **NormalPrior.of(self, data)._asdict())
        factors = self.factors or default_factors(data)
        model = replace(self, factors=factors, strength=self.strength or factors / _FACTORS_PER_STRENGTH)
        hpf = model.without_text().resolve(data)
        return replace(model, mean_user_rate=hpf.mean_user_rate, mean_item_rate=hpf.mean_item_rate)

    def settings(self) -> Settings:
        return super().settings() | {"encoder": label(self.encoder), "network": label(self.network)}

    @classmethod
    def restore(cls, settings: Settings, given: Self | None) -> Self | None:
        if settings["network"] is None:
            return cls(**settings)
        if given is None or given.network is None:
            return None
        return cls(**{**settings, "network": given.network})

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
