"""A simulated shop, for the demo and for trying things offline."""

from dataclasses import replace

import numpy as np
import pandas as pd

from probrec.data.interactions import Interactions
from probrec.data.reading import read

_AISLES = {
    "baking": "cake tin, rolling pin, whisk, piping bag, cookie cutter, mixing bowl",
    "camping": "tent, sleeping bag, camp stove, head torch, hammock, water filter",
    "coffee": "coffee grinder, espresso cup, milk frother, moka pot, pour-over kettle, tamper",
    "cycling": "bike light, helmet, tyre pump, pannier, bike lock, saddle",
    "garden": "trowel, watering can, pruning shears, seed tray, garden hose, planter",
    "painting": "easel, paint brush, sketchbook, palette, watercolour set, canvas",
    "pets": "dog lead, cat bed, chew toy, food bowl, scratching post, pet carrier",
    "yoga": "yoga mat, yoga block, foam roller, bolster, stretch strap, meditation cushion",
}
_LINES = ("Budget", "Classic", "Compact", "Deluxe", "Large", "Pro", "Small", "Travel")


def shop(customers: int = 2000, seed: int = 0) -> Interactions:
    """Purchases by customers who each favour an aisle or two. Products have readable titles."""
    rng = np.random.default_rng(seed)
    titles = [f"{line} {kind}" for kinds in _AISLES.values() for kind in kinds.split(", ") for line in _LINES]
    skus = np.array([f"sku{number}" for number in range(1, len(titles) + 1)])
    appeal = rng.lognormal(0, 1, (len(_AISLES), len(titles) // len(_AISLES)))
    tastes = rng.dirichlet(np.full(len(_AISLES), 0.12), customers)
    visits = rng.multinomial(3 + rng.poisson(rng.lognormal(2.5, 0.6, customers)), tastes)
    bought = rng.multinomial(visits, appeal / appeal.sum(axis=1, keepdims=True)).reshape(customers, -1)
    customer, product = bought.nonzero()
    rows = {
        "user": [f"c{n + 1}" for n in customer],
        "item": skus[product],
        "value": bought[customer, product],
    }
    data = read(pd.DataFrame(rows))
    return replace(data, titles=pd.Series(titles, index=skus)[data.items.ids])
