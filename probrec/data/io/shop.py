"""A simulated shop, for the demo and for trying things offline."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from probrec.data.interactions import Interactions
from probrec.data.io.reading import read
from probrec.data.io.writing import write
from probrec.files import FilePath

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


def shop_exports(folder: FilePath, latest: FilePath, days: int = 20) -> None:
    """Write the shop as a till would: a file a day in a new `folder`, and one more day as `latest`.

    They have the columns of UCI's Online Retail, with its returns, blank customers and ids like 12347.0.
    If either path exists, nothing is written.
    """
    if Path(folder).exists() or Path(latest).exists():
        return
    data, rng = shop(1000), np.random.default_rng(1)
    assert data.titles is not None
    dates = pd.date_range("2011-01-03", periods=days + 1)[rng.integers(days + 1, size=len(data))]
    rows = pd.DataFrame(
        {
            "StockCode": data.items.ids[data.item_index],
            "Description": data.titles.array[data.item_index],
            "Quantity": data.values.astype(int),
            "InvoiceDate": dates,
            "CustomerID": np.where(rng.random(len(data)) < 0.1, np.nan, 12346 + data.user_index),
        }
    )
    returns = rows.sample(frac=0.02, random_state=0)
    Path(folder).mkdir(parents=True)
    for date, day in pd.concat([rows, returns.assign(Quantity=-returns["Quantity"])]).groupby("InvoiceDate"):
        write(day, latest if date == dates.max() else Path(folder, f"{date:%Y-%m-%d}.csv"))
