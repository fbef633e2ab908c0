"""The results of this family's files of format 1."""

from probrec.models.neighbours.results import Popularity, ease_result, item_graph_result, item_knn_result
from probrec.models.neighbours.scorers import GraphScorer, NeighbourScorer
from probrec.models.saved import SavedParts
from probrec.serving.results import Result
from probrec.serving.scorers import FactorScorer, ProductScorer


def upgrade(saved: SavedParts) -> Result | None:
    """None if the model is of another family, or its result is a plain one."""
    match saved.name, saved.scorer:
        case "popular", FactorScorer() as scorer:
            return Popularity(scorer)
        case "ease", ProductScorer() as scorer:
            return ease_result(scorer, saved.settings["regularization"])
        case "item-knn", (ProductScorer() | NeighbourScorer()) as scorer:
            return item_knn_result(scorer)
        case "graph-item", GraphScorer() as scorer:
            return item_graph_result(scorer)
    return None
