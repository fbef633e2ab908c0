"""Whether a model holds for some of its users without the others, as minibatches and new users need."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from probrec.errors import InputError
from probrec.inference.svi.analysis import ModelAnalysis
from probrec.inference.svi.dependence import Arguments, find_dependence
from probrec.inference.svi.site_arrays import arrays_by_site
from probrec.sparse.counts import SparseCounts

# The names of the inputs that are no sites.
_ROWS = " the users' rows"
_BY_USER = " the users' totals and arrays"


@contextmanager
def needing_all_users(when: str) -> Iterator[None]:
    """A model that closes over an array of its users fails for any other number of them."""
    try:
        yield
    except (TypeError, ValueError) as error:
        if isinstance(error, InputError) and "with_arrays" in str(error):
            raise
        raise InputError(
            f"The model fails {when} ({error}). Size the user plate by data.n_users, and give your own "
            "arrays of users to data.with_arrays or, for minibatches, index them by data.user_rows."
        ) from error


def check_users_are_apart(analysis: ModelAnalysis, purpose: str) -> None:
    """Refuse a model that sums over the users, or whose items' factors are made of the users' rows."""
    data = analysis.data
    assert data.counts is not None
    counts = data.counts
    of_users = {request: x for request, x in data.side.items() if request.kind == "user"}
    dense = {request: x for request, x in of_users.items() if not isinstance(x, SparseCounts)}
    user_axes = {name: axis for name, (side, axis) in analysis.row_axes.items() if side == "user"}

    def arrays_at(inputs: dict[str, Any]) -> object:
        by_user, by_item = inputs.pop(_ROWS)
        totals, arrays = inputs.pop(_BY_USER)
        own_counts = replace(counts, by_user=by_user, by_item=by_item, user_totals=totals)
        own_data = replace(data, counts=own_counts, side=data.side | arrays)
        return arrays_by_site(analysis.run(inputs, own_data, jax.random.key(0)))

    sites = {
        name: jax.ShapeDtypeStruct(analysis.sites[name].shape, jnp.result_type(float)) for name in user_axes
    }
    inputs = sites | {_ROWS: (counts.by_user, counts.by_item), _BY_USER: (counts.user_totals, dense)}
    arguments: dict[str, Arguments] = find_dependence(arrays_at, inputs)

    user_axes[_BY_USER] = 0
    for site, site_arguments in arguments.items():
        is_of_items = site in analysis.row_axes and analysis.row_axes[site].side == "item"
        is_checked = site in analysis.sites or site in analysis.factorizations  # a factor is itself a sum
        for name, argument in site_arguments.items():
            is_shared = is_of_items or (site == analysis.structure.observed and name == "item_factors")
            for source, use in argument.uses.items():
                is_summed = is_checked and user_axes.get(source) in use.summed_axes
                if is_shared or is_summed:
                    what = source.strip() if source in (_ROWS, _BY_USER) else repr(source)
                    raise InputError(
                        f"This model takes no {purpose}, as {site!r} depends on {what} as a whole."
                    )
