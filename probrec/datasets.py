"""Ready-made data: `load` a public set by name, `fetch` its archive, or simulate a `shop`."""

from probrec.data.public import SOURCES, fetch, load
from probrec.data.shop import shop, shop_exports

__all__ = ["SOURCES", "fetch", "load", "shop", "shop_exports"]
