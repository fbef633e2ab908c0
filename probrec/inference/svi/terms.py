"""The plan for each site's E[log p]: which of the sites behind it are integrated out, and which are drawn."""

from collections.abc import Mapping
from typing import NamedTuple

import numpyro.distributions as dist

from probrec.distributions.traces import Message
from probrec.inference.svi.closed_forms import NEEDS, ClosedForm, Need, find_closed_form
from probrec.inference.svi.dependence import Arguments, Use, sites_behind
from probrec.inference.svi.distributions import unwrap

MAX_SITES_IN_VARIANCE = 4  # an argument's variance takes a run of the model for each subset of them


class Term(NamedTuple):
    closed_form: ClosedForm | None  # with none, its log density at a draw stands for it
    arguments: Arguments
    exact_sites: Mapping[str, Use]  # those behind it that are integrated out
    sampled_sites: frozenset[str]  # those whose draws it uses

    @property
    def parents(self) -> frozenset[str]:
        return sites_behind(self.arguments.values())


def plan(message: Message, arguments: Arguments, marginals: Mapping[str, dist.Distribution]) -> Term:
    """`marginals` are those of the sites that the guide holds independent of all others."""
    site = message["name"]
    closed_form = find_closed_form(unwrap(message["fn"]), marginals.get(site))
    exact: dict[str, Use] = {}
    for name, need in NEEDS.get(closed_form, {}).items():
        if name not in arguments:
            continue
        # The arguments must be independent of each other, so a site that two of them share is drawn.
        in_others = sites_behind(argument for other, argument in arguments.items() if other != name)
        uses = arguments[name].uses
        own_sites = [parent for parent in marginals if parent in uses and parent not in in_others]
        suited = [parent for parent in own_sites if _meets(need, uses[parent], marginals[parent])]
        if need in (Need.VARIANCE, Need.UNCORRELATED_ROWS):
            suited = suited[-MAX_SITES_IN_VARIANCE:]
        exact |= {parent: uses[parent] for parent in suited}

    sampled = sites_behind(arguments.values()).difference(exact)
    if closed_form is None and not message["is_observed"]:
        sampled |= {site}
    return Term(closed_form, arguments, exact, sampled)


def _meets(need: Need, use: Use, q: dist.Distribution) -> bool:
    is_normal = isinstance(q, dist.Normal)
    if need is Need.MEANS:
        return use.is_linear and not use.is_signed and use.is_exp == is_normal
    if need is Need.PRECISION:
        return use.is_power(-0.5) and not (is_normal or use.is_exp)
    has_variance = is_normal and use.is_linear and use.is_entrywise and not use.is_exp
    return has_variance and (need is Need.VARIANCE or not use.axes[-1].repeats)
