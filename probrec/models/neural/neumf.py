"""Neural matrix factorization (He et al. 2017)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from probrec.data.interactions import Interactions
from probrec.inference.options import FitOptions
from probrec.models.base import SearchSpace
from probrec.models.neural.base import EitherTask
from probrec.models.neural.pairs import PairModel, Pairs, standard_pairs

if TYPE_CHECKING:
    from probrec.models.neural.pair_networks import PairNetwork


@dataclass(frozen=True, kw_only=True)
class NeuMF(PairModel[Pairs], EitherTask[Pairs, "PairNetwork"]):
    """Neural matrix factorization, for ratings or lists: a network and a product, on embeddings of the ids.

        standardised rating[u, i] ~ Normal(network(u, i), 1)
        or, for lists: i is the user's, and not a random item ~ Bernoulli(logit network(u, i))

    Args:
        factors: Of the product. 0 leaves it out, which gives the plain DNN on ids.
        width: Of the first layer. Each of the next two has half as many units.
        task: "ratings" or "lists". By default, ratings if the data has them.
    """

    name = "neumf"
    space: ClassVar[SearchSpace] = {"factors": (8, 64), "weight_decay": (0.03, 3.0), "drop_rate": (0.01, 0.5)}

    def inputs(self, data: Interactions, options: FitOptions) -> Pairs:
        pairs = standard_pairs(data)
        return Pairs(pairs.row, pairs.col, pairs.data, data.n_users, data.n_items)

    def module(self, inputs: Pairs) -> "PairNetwork":
        from probrec.models.neural.pair_networks import IdTower, PairNetwork

        user = IdTower(inputs.n_users, self.width, self.factors)
        item = IdTower(inputs.n_items, self.width, self.factors)
        return PairNetwork(user, item, self.activation)
