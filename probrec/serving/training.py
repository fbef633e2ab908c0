"""The record of how a fit came about."""

import math
from dataclasses import dataclass, field

import numpy as np

from probrec.data.options import ReadOptions
from probrec.serving.storage import Json

Settings = dict[str, Json]

OWN_CODE = "your own"  # in a model file, in place of a guide or an optimiser that has no name


@dataclass(frozen=True)
class Training:
    model: str
    settings: Settings  # with those that were left to the data filled in
    method: str
    seed: int
    dropout: float = 0.0
    objective: list[list[float]] = field(default_factory=list, repr=False)  # by chain and step
    stopped_by: list[str] = field(default_factory=list)  # by chain
    updates: dict[str, str] = field(default_factory=dict)  # the kind of step that each site took
    notes: list[str] = field(default_factory=list)  # on the data, the items' text, or what `auto` chose

    # How the rows were taken, which later rows must match:
    reading: ReadOptions = field(default_factory=ReadOptions)
    feedback: str = "counts"
    bulk: float = math.inf  # the cap on a pair's count
    like_threshold: float | None = None  # of ratings
    predicts_ratings: bool = False
    learns_likings: bool = False  # and not the ratings themselves

    # What updates have added:
    updated_pairs: int = 0  # since the last whole fit
    batches: list[int] = field(default_factory=list, repr=False)  # checksums of the updates of format 1

    # What it takes to fit again in the same way:
    options: Settings = field(default_factory=dict)  # of `fit`, with names in place of code
    left_to_data: list[str] = field(default_factory=list)  # the settings that were not given
    split_by: str = "none"  # as in `ContextSplit`
    blend: float | None = None  # likewise
    subclass: str | None = None  # the name of the model's class, if that only derives from a built-in one

    @property
    def mean_steps(self) -> int:
        return round(np.mean([len(trace) for trace in self.objective]))

    def __str__(self) -> str:
        text = self.model
        if "factors" in self.settings:
            text += f" with {self.settings['factors']} factors"
        if self.stopped_by:
            chains = len(self.stopped_by)
            text += f" by {self.method}: {chains} {'chain' if chains == 1 else 'chains'}"
        if self.objective:
            reasons = " or ".join(sorted(set(self.stopped_by)))
            text += f" of {self.mean_steps} steps, stopped by {reasons}"
        for kind in sorted(set(self.updates.values())):
            sites = [site for site in self.updates if self.updates[site] == kind]
            text += f"; {kind} steps for {', '.join(sites)}"
        return "; ".join([text, *self.notes])
