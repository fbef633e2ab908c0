"""The items' text, aligned with their ids."""

import numpy as np
import pandas as pd

from probrec.data.vocabulary import Vocabulary


def merged_titles(items: Vocabulary, *sources: pd.Series | None) -> pd.Series | None:
    """For each item, the first title that one of the sources has. None if there is no source."""
    given = [source for source in sources if source is not None]
    if not given:
        return None
    titles = np.full(len(items), "", object)
    for source in reversed(given):
        item_index = items.match(source.index)
        is_used = (item_index >= 0) & (source != "").to_numpy()
        titles[item_index[is_used]] = source[is_used]
    return pd.Series(titles, items.ids, str)
