"""The results of this family's files of format 1."""

from probrec.models.neighbours.knn_engine import FOR_LISTS
from probrec.models.neighbours.results import Popularity, ease_result, item_graph_result, item_knn_result
from probrec.models.neighbours.scorers import GraphScorer, NeighbourScorer, WalkScorer
from probrec.models.neighbours.user_results import Walk, user_graph_result, user_knn_result
from probrec.models.saved import SavedParts
from probrec.serving.results import Result
from probrec.serving.scorers import FactorScorer, ProductScorer


def upgrade(saved: SavedParts) -> Result | None:
    """None if the model is of another family, or its result is a plain one."""
    settings = saved.settings
    match saved.name, saved.scorer:
        case "popular", FactorScorer() as scorer:
            return Popularity(scorer)
        case "ease", ProductScorer() as scorer:
            return ease_result(scorer, settings["regularization"])
        case "item-knn", (ProductScorer() | NeighbourScorer()) as scorer:
            return item_knn_result(scorer)
        case "graph-item", GraphScorer() as scorer:
            return item_graph_result(scorer)
        case "user-knn", (ProductScorer() | NeighbourScorer()) as scorer:
            given = settings["neighbours"], settings["similarity"], settings["shrinkage"]
            are_counts = isinstance(scorer, ProductScorer)  # values that vary may be ratings
            return user_knn_result(scorer, FOR_LISTS.overridden_by(*given), settings["using"], are_counts)
        case "graph-user", GraphScorer() as scorer:
            damping = None if scorer.ranks_by_mean else settings["damping"]
            return user_graph_result(scorer, settings["neighbours"], settings["length"], damping)
        case "graph-walk", WalkScorer(damping=None) as scorer:  # the tuned rule needs the items' degrees
            return Walk(scorer, item_degrees=None)
    return None
