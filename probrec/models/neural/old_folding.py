"""New users for the networks that read a user's history, and not their id."""

from typing import Any

import jax
import numpy as np
import scipy.sparse as sp

from probrec.inference.svi.networks import with_weights
from probrec.inference.weights import weights_from
from probrec.models import ProfileDNN, SkipGram
from probrec.models.gaussian.mf import Scale
from probrec.models.neural import profiles
from probrec.models.neural.autoencoder import packed, unpacked
from probrec.models.neural.base import NETWORK_SITE
from probrec.models.neural.skipgram import mean_vectors
from probrec.models.neural.text_networks import Coder
from probrec.serving.histories import as_matrix
from probrec.serving.posterior import Point, Posterior, means
from probrec.sparse.csr import entry_rows

_USERS_A_BLOCK = 16  # one shape, and so one compilation


class NetworkFolder:
    def __init__(self, model: Any, posterior: Posterior) -> None:
        self.model, self._sites, self._run = model, means(posterior), jax.jit(self._user_sites)
        needed = [
            site
            for site in posterior
            if site.startswith(NETWORK_SITE) or site in ("item_side", "item_vectors")
        ]
        chains = range(len(self._sites["item_factors"]))
        self._chains = jax.device_put(
            [{site: self._sites[site][[chain]] for site in needed} for chain in chains]
        )

    def fold(self, histories: Any) -> Posterior:
        values = as_matrix(histories, self._sites["item_factors"].shape[1])
        if isinstance(self.model, SkipGram):
            return {"user_factors": Point(mean_vectors(values, self._sites["item_factors"]))}
        rows = self._profiles(values) if isinstance(self.model, ProfileDNN) else packed(values)
        blocks = np.pad(rows, ((0, -len(rows) % _USERS_A_BLOCK), (0, 0))).reshape(
            -1, _USERS_A_BLOCK, rows.shape[1]
        )
        found = [[self._run(weights, block) for block in blocks] for weights in self._chains]
        return {
            site: Point(
                np.array([np.concatenate([part[site] for part in chain])[: len(rows)] for chain in found])
            )
            for site in found[0][0]
        }

    def _profiles(self, values: sp.csr_array) -> np.ndarray:
        scale, vectors, item_means = (
            self._sites[x][0] for x in ("ratings.scale", "item_vectors", "item_means")
        )
        ratings = entry_rows(values), values.indices, Scale(*scale[:2]).standard(values.data)
        return profiles.of_user(profiles.user_sums(*ratings, values.shape[0], vectors, item_means))

    def _user_sites(self, sites: dict[str, Any], rows: jax.Array) -> dict[str, jax.Array]:
        def trained(module: Any, path: str) -> Any:
            posterior = {site: Point(x) for site, x in sites.items()}
            return with_weights(
                module, lambda blank: weights_from(posterior, f"{NETWORK_SITE}.{path}", blank)
            )

        if isinstance(self.model, ProfileDNN):
            tower = trained(self.model.module({"vectors": sites["item_vectors"][0]}).user, "user")
            return tower.sites("user", None, rows)
        side = sites["item_side"][0]
        coder = trained(Coder(len(side), self.model.width, side.shape[1], self.model.ratings), "coder")
        return {"user_factors": coder(unpacked(rows, len(side)), side)}
