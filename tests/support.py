"""Places and small helpers that several test folders share."""

from itertools import product
from pathlib import Path

ROOT = Path(__file__).parents[1]
FORMATS = ROOT / "tests" / "formats"


def all_scores(fit):
    return (
        fit.predict(product(fit.users.ids, fit.items.ids))["prediction"]
        .to_numpy()
        .reshape(fit.observed.shape)
    )


def points(posterior):
    return {site: q.mean[0] for site, q in posterior.items()}
