"""New users for the networks that read a user's history, and not their id."""

from typing import Any

import jax
import numpy as np
import scipy.sparse as sp

from probrec.inference.networks import with_weights
from probrec.inference.posterior import Point, Posterior, means, weights_from
from probrec.models import ProfileDNN, SkipGram, profiles
from probrec.models.autoencoder import packed, unpacked
from probrec.models.mf import Scale
from probrec.models.modules.text import Coder
from probrec.models.neural import NETWORK_SITE
from probrec.models.skipgram import mean_vectors
from probrec.sparse.similarity import entry_rows, row_blocks

_USERS_A_BLOCK = 16  # one shape, and so one compilation


class NetworkFolder:
    def __init__(self, model: Any, posterior: Posterior) -> None:
        self.model, self.posterior, self._sites = model, posterior, means(posterior)
        self._run = jax.jit(self._user_sites)

    def fold(self, histories: Any) -> Posterior:
        (chains, n_items, _), sites = self._sites["item_factors"].shape, self._sites
        values = sp.csr_array(
            (histories.data, histories.indices, histories.indptr), (len(histories.indptr) - 1, n_items)
        )
        if isinstance(self.model, SkipGram):
            return {"user_factors": Point(mean_vectors(values, sites["item_factors"]))}
        if isinstance(self.model, ProfileDNN):
            ratings = (
                entry_rows(values),
                values.indices,
                Scale(*sites["ratings.scale"][0, :2]).standard(values.data),
            )
            rows = profiles.of_user(
                profiles.user_sums(
                    *ratings, values.shape[0], sites["item_vectors"][0], sites["item_means"][0]
                )
            )
        else:
            rows = packed(values)
        blocks = [
            np.resize(rows[block], (_USERS_A_BLOCK, rows.shape[1]))
            for block in row_blocks(np.arange(len(rows)), 1, _USERS_A_BLOCK)
        ]
        found = [
            [
                self._run(
                    {
                        site: x[[chain]]
                        for site, x in sites.items()
                        if site.startswith((NETWORK_SITE, "item_s", "item_v"))
                    },
                    block,
                )
                for block in blocks
            ]
            for chain in range(chains)
        ]
        return {
            site: Point(np.array([np.concatenate([x[site] for x in chain])[: len(rows)] for chain in found]))
            for site in found[0][0]
        }

    def _user_sites(self, sites: dict[str, Any], rows: jax.Array) -> dict[str, jax.Array]:
        posterior = {site: Point(x) for site, x in sites.items()}
        if isinstance(self.model, ProfileDNN):
            tower = self.model.module({"vectors": sites["item_vectors"][0]}).user
            return with_weights(
                tower, lambda blank: weights_from(posterior, f"{NETWORK_SITE}.user", blank)
            ).sites("user", None, rows)
        side = sites["item_side"][0]
        coder = Coder(len(side), self.model.width, side.shape[1], self.model.ratings)
        coder = with_weights(coder, lambda blank: weights_from(posterior, f"{NETWORK_SITE}.coder", blank))
        return {"user_factors": coder(unpacked(rows, len(side)), side)}
