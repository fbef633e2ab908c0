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
_PRODUCT_LINES = ("Budget", "Classic", "Compact", "Deluxe", "Large", "Pro", "Small", "Travel")
_FIRST_CUSTOMER_ID = 12346  # as in Online Retail
_ANONYMOUS_SHARE = 0.1  # of the rows
_RETURNED_SHARE = 0.02


def shop(customers: int = 2000, seed: int = 0) -> Interactions:
    """Purchases by customers who each favour an aisle or two. Products have readable titles."""
    rng = np.random.default_rng(seed)
    titles = _titles()
    n_aisles = len(_AISLES)
    appeal = rng.lognormal(0, 1, (n_aisles, len(titles) // n_aisles))  # aisles × their products
    tastes = rng.dirichlet(np.full(n_aisles, 0.12), customers)  # customers × aisles
    activity = rng.lognormal(2.5, 0.6, customers)
    n_purchases = 3 + rng.poisson(activity)
    by_aisle = rng.multinomial(n_purchases, tastes)
    by_product = rng.multinomial(by_aisle, appeal / appeal.sum(axis=1, keepdims=True))
    counts = by_product.reshape(customers, -1)  # customers × all products

    customer, product = counts.nonzero()
    rows = {
        "user": [f"c{index + 1}" for index in customer],
        "item": titles.index[product],
        "value": counts[customer, product],
    }
    data = read(pd.DataFrame(rows))
    return replace(data, titles=titles[data.items.ids])


def _titles() -> pd.Series:
    """Each product's title by its id, aisle after aisle."""
    kinds = [kind for aisle in _AISLES.values() for kind in aisle.split(", ")]
    titles = [f"{line} {kind}" for kind in kinds for line in _PRODUCT_LINES]
    skus = [f"sku{number}" for number in range(1, len(titles) + 1)]
    return pd.Series(titles, index=skus)


def shop_exports(folder: FilePath, latest: FilePath, days: int = 20) -> None:
    """Write the shop as a till would: a file a day in a new `folder`, and one more day as `latest`.

    They have the columns of UCI's Online Retail, with its returns, blank customers and ids like 12347.0.
    If either path exists, nothing is written.
    """
    if Path(folder).exists() or Path(latest).exists():
        return
    rows = _till_rows(shop(1000), days + 1)
    last_date = rows["InvoiceDate"].max()
    Path(folder).mkdir(parents=True)
    for date, day in rows.groupby("InvoiceDate"):
        path = latest if date == last_date else Path(folder, f"{date:%Y-%m-%d}.csv")
        write(day, path)


def _till_rows(data: Interactions, n_days: int) -> pd.DataFrame:
    """Each purchase on a random day, and then the returns."""
    assert data.titles is not None
    rng = np.random.default_rng(1)
    calendar = pd.date_range("2011-01-03", periods=n_days)
    dates = calendar[rng.integers(n_days, size=len(data))]
    is_anonymous = rng.random(len(data)) < _ANONYMOUS_SHARE
    purchases = pd.DataFrame(
        {
            "StockCode": data.items.ids[data.item_index],
            "Description": data.titles.array[data.item_index],
            "Quantity": data.values.astype(int),
            "InvoiceDate": dates,
            "CustomerID": np.where(is_anonymous, np.nan, _FIRST_CUSTOMER_ID + data.user_index),
        }
    )
    returned = purchases.sample(frac=_RETURNED_SHARE, random_state=0)
    returns = returned.assign(Quantity=-returned["Quantity"])
    return pd.concat([purchases, returns])
