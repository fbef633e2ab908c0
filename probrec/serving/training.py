"""The record of how a fit came about."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from probrec.data.options import ReadOptions


@dataclass(frozen=True)
class Training:
    """The lists have one entry a chain. `updates` gives the kind of step that each site took."""

    model: str
    settings: dict[str, Any]
    method: str
    seed: int
    dropout: float = 0.0
    elbo: list[list[float]] = field(default_factory=list, repr=False)
    stopped_by: list[str] = field(default_factory=list)
    updates: dict[str, str] = field(default_factory=dict)
    feedback: str = "counts"  # how repeated pairs were merged
    notes: list[str] = field(default_factory=list)  # on the items' text, or on what `auto` chose
    reading: ReadOptions = field(default_factory=ReadOptions)
    bulk: float = math.inf  # the cap on a pair's count
    updated_pairs: int = 0  # since the last whole fit
    batches: list[int] = field(default_factory=list, repr=False)  # checksums of the updates of format 1
    like_threshold: float | None = None  # of ratings
    learns_likings: bool = False  # and not the ratings themselves
    # What it takes to fit again in the same way:
    options: dict[str, Any] = field(default_factory=dict)  # of `fit`, with names in place of code
    left_to_data: list[str] = field(default_factory=list)  # the settings that were not given
    split: list[Any] = field(default_factory=lambda: ["none", None])  # `by` and `blend` of `ContextSplit`
    subclass: str | None = None  # the name of the model's class, if that only derives from a built-in one

    def __str__(self) -> str:
        text = self.model + (
            f" with {self.settings['factors']} factors" if "factors" in self.settings else ""
        )
        if self.stopped_by:
            text += f" by {self.method}: {len(self.stopped_by)} chain{'s' * (len(self.stopped_by) > 1)}"
        if self.elbo:
            steps = round(np.mean([len(trace) for trace in self.elbo]))
            text += f" of {steps} steps, stopped by {' or '.join(sorted(set(self.stopped_by)))}"
        for kind in sorted(set(self.updates.values())):
            text += (
                f"; {kind} steps for {', '.join(site for site, its in self.updates.items() if its == kind)}"
            )
        return "; ".join([text, *self.notes])
