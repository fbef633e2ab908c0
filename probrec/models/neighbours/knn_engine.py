"""Finding neighbours, by similarity or by paths, for the kNN and graph models."""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from probrec.data.interactions import Interactions
from probrec.errors import InputError
from probrec.models import GraphItem, GraphWalk, UserKNN
from probrec.models.neighbours.cotraining_engine import profile_means
from probrec.models.neighbours.scorers import GraphScorer, NeighbourScorer, WalkScorer
from probrec.serving.host_scorers import ProductScorer
from probrec.sparse.csr import as_ones, row_means
from probrec.sparse.paths import Paths, edge_weights
from probrec.sparse.similarity import Similarities, nearest, overlap_blocks, overlap_cosines

_FOR_LISTS: dict[str, Any] = {"neighbours": 100, "similarity": "cosine", "shrinkage": 0.0}
_FOR_RATINGS: dict[str, Any] = {"neighbours": 40, "similarity": "pearson", "shrinkage": 25.0}
_PROFILE_COUNT = 2.0


def knn_scorer(model: Any, data: Interactions) -> Any:
    chosen = {name: x for name in _FOR_LISTS if (x := getattr(model, name)) is not None}
    values, used, by_user = data.matrix, as_ones(data.likings().matrix), isinstance(model, UserKNN)
    rows, compared = values if by_user else values.T.tocsr(), None
    if model.using != "ratings":
        rows = compared = _with_profiles(rows, data.label_rows("item" if by_user else "user"), model.using)
    count: Any
    shrinkage: Any
    count, kind, shrinkage = (
        _FOR_LISTS | ({} if compared is None else {"similarity": "pearson"}) | chosen
    ).values()
    if kind == "cosine":  # it ignores the values, so a low rating must not count
        rows = rows if compared is not None else used if by_user else used.T.tocsr()
        weights = nearest(overlap_cosines(rows, shrinkage), overlap_blocks(rows), count)
    else:
        weights = nearest(similarities := Similarities(rows, kind, shrinkage), similarities.blocks(), count)
    lists = ProductScorer(weights, used) if by_user else ProductScorer(used, weights)
    if not np.ptp(values.data):
        return lists
    return NeighbourScorer(lists, values, by_user, **_FOR_RATINGS | chosen, compared=compared)


def _with_profiles(rows: sp.csr_array, labels: sp.csr_array | None, using: str) -> sp.csr_array:
    if labels is None:
        raise InputError(
            f"using={using!r} needs item features for user-knn (features=, --features), "
            "and user attributes for item-knn (users=, --users)."
        )
    if not np.ptp(rows.data):
        raise InputError(f"using={using!r} needs ratings that vary.")
    counts = (as_ones(rows) @ labels).toarray()
    means = profile_means((rows @ labels).toarray(), counts, row_means(rows)[:, None], _PROFILE_COUNT)
    profiles = sp.csr_array((means[counts > 0], counts.nonzero()), counts.shape)
    return profiles if using == "features" else sp.hstack([rows, profiles], format="csr")


def graph_scorer(model: Any, data: Interactions) -> tuple[Any, int]:
    """Also the length of its longest paths."""
    is_tuned, by_user = model.rule == "tuned", not isinstance(model, GraphItem)
    liked = data.likings().matrix
    edges = edge_weights(liked, by_degree=is_tuned)
    paths, damping = Paths(edges if by_user else edges.T.tocsr()), model.damping if is_tuned else None
    length = model.length or (
        model.usual_length if is_tuned else paths.full_length(isinstance(model, GraphWalk))
    )
    if isinstance(model, GraphWalk):
        return WalkScorer(edges, length, damping), length
    blocks = overlap_blocks(paths.edges) if length == 2 else paths.dense_blocks()
    weights = nearest(partial(paths.sums, length=length, damping=damping), blocks, model.neighbours, is_tuned)
    weights = weights if is_tuned else as_ones(weights)
    has_ratings = data.feedback == "ratings" and bool(np.ptp(data.matrix.data))
    ratings = None if data.feedback == "counts" else data.matrix
    weights = weights if by_user else weights.T.tocsr()
    return GraphScorer(weights, liked, by_user, not is_tuned, has_ratings, ratings), length
