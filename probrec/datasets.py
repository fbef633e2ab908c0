"""Ready-made data: `load` a public set by name, `fetch` its archive, or simulate a `shop`."""

from probrec.data.io.public_sets import SOURCES, fetch, load
from probrec.data.io.shop import shop, shop_exports

__all__ = ["SOURCES", "fetch", "load", "shop", "shop_exports"]
