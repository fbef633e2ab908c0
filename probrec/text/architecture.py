"""What a pretrained model's config.json says of its transformer."""

from typing import NamedTuple, Self

from probrec.text.repository import Repository

# The model types that `bert.py` can run, each with the row of its first position embedding.
_FIRST_POSITION = {"bert": 0, "distilbert": 0, "roberta": 2, "xlm-roberta": 2, "camembert": 2, "mpnet": 2}
JAX_MODEL_TYPES = tuple(_FIRST_POSITION)


class Architecture(NamedTuple):
    """A field is None if the config leaves it out, as that of an ONNX export may."""

    model_type: str | None
    activation: str | None
    position_embedding: str
    n_positions: int | None
    n_layers: int | None
    n_heads: int | None
    layer_norm_epsilon: float

    @classmethod
    def read(cls, repository: Repository) -> Self:
        """Where a setting has two names, the second is DistilBERT's."""
        config = repository.read_json("config.json")
        return cls(
            model_type=config.get("model_type"),
            activation=config.get("hidden_act", config.get("activation")),
            position_embedding=config.get("position_embedding_type", "absolute"),
            n_positions=config.get("max_position_embeddings"),
            n_layers=config.get("num_hidden_layers", config.get("n_layers")),
            n_heads=config.get("num_attention_heads", config.get("n_heads")),
            layer_norm_epsilon=config.get("layer_norm_eps", 1e-12),
        )

    @property
    def runs_in_jax(self) -> bool:
        return (
            self.model_type in JAX_MODEL_TYPES
            and self.activation == "gelu"
            and self.position_embedding == "absolute"
        )

    @property
    def first_position(self) -> int:
        """RoBERTa and its relatives keep the first rows of their position embedding for padding."""
        return _FIRST_POSITION.get(self.model_type or "", 0)

    @property
    def max_tokens(self) -> int | None:
        """The most tokens that the model has positions for."""
        if not self.n_positions:
            return None
        return self.n_positions - self.first_position
