"""The diagnostics of one fit of counts."""

from collections.abc import Hashable, Iterable, Iterator
from typing import TYPE_CHECKING

import jax
import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.data.interactions import Interactions, check_interactions
from probrec.diagnostics import checks
from probrec.diagnostics.predictive import Likelihood, fitted_likelihood, prior_draws
from probrec.errors import InputError, check_count, check_positive, check_share
from probrec.evaluation.held_out import HeldOut
from probrec.models.base import Model
from probrec.serving.fitted import Fitted
from probrec.serving.results import CountPosterior
from probrec.sparse.counts import ModelData

if TYPE_CHECKING:
    import xarray as xr

    from probrec.diagnostics.calibration import Calibration

Ids = Hashable | Iterable[Hashable]
_EXPORTED = 20
_MOST_PRIOR_NUMBERS = 4_000_000


class Diagnosis:
    def __init__(self, fitted: Fitted, model: Model | None) -> None:
        if not isinstance(fitted.result, CountPosterior):
            raise InputError(f"{fitted.training.model} has no posterior of counts, which this needs.")
        self.fitted = fitted
        self.model = model
        self.users = fitted.users
        self.items = fitted.items
        self.evidence = fitted.evidence
        self.training = fitted.training
        self.text = fitted.text
        self.posterior = fitted.result.posterior
        self.structure = fitted.result.structure
        self._rates = fitted.result.rates

    def simulate(self, draws: int = 10, seed: int = 0) -> Iterator[sp.csr_array]:
        """Copies of the training matrix, drawn from the posterior predictive."""
        check_count("draws", draws)
        return checks.replicas(self._rates, self._known_likelihood, draws, seed)

    def check(self, draws: int = 10, seed: int = 0) -> pd.DataFrame:
        """Sparsity, activity and popularity in the training data, beside their range in simulated copies."""
        return checks.predictive_checks(self.evidence, self.simulate(draws, seed))

    def factor_use(self) -> pd.DataFrame:
        """Each factor's share of the counts, its effective users and items, and whether it is dead."""
        return checks.factor_use(self._rates, self.evidence)

    def calibration(self, test: Interactions, interval: float = 0.9, seed: int = 0) -> "Calibration":
        """P(count > 0) and the intervals of users' totals, against held-out rows."""
        from probrec.diagnostics.calibration import calibrate

        check_interactions(test)
        check_positive("interval", interval)
        check_share("interval", interval)
        rows = self.fitted.as_trained(test).likings().capped(self.training.bulk)
        values = HeldOut.align(rows, self.users, self.items, self.evidence).values
        train = self.evidence
        if self.structure.likelihood == "bernoulli":
            train, values = train.sign(), values.sign()
        return calibrate(self._rates, self._known_likelihood, train, values, interval, seed)

    def to_arviz(
        self, users: Ids | None, items: Ids | None, draws: int, seed: int, prior: bool
    ) -> "xr.DataTree":
        """Draws for some users and items, as ArviZ takes them. By default, the 20 most active of each."""
        from probrec.diagnostics import export

        check_count("draws", draws)
        rates = self._rates
        rows, ids = {}, {}
        for side, vocabulary, chosen, axis in (
            ("user", self.users, users, 1),
            ("item", self.items, items, 0),
        ):
            if chosen is None:
                rows[side] = np.argsort(-self.evidence.sum(axis=axis), kind="stable")[:_EXPORTED]
            else:
                rows[side] = pd.unique(vocabulary.indices(chosen))
            check_count(f"The number of {side}s", len(rows[side]))
            ids[side] = vocabulary.ids[rows[side]]
        layout = 1, draws
        if self.training.method == "nuts":
            chains = len(self.training.stopped_by)
            layout = chains, rates.theta.shape[0] // chains
        export.check_size(rates, len(rows["user"]), len(rows["item"]), layout[0] * layout[1])
        subset = export.PosteriorSubset(rows, ids, self.evidence[rows["user"]][:, rows["item"]].toarray())
        before = self._prior_draws(rows, draws, seed) if prior else None
        return export.to_datatree(
            self.posterior,
            self.structure,
            self._likelihood,
            subset,
            before,
            [np.array(x) for x in self.training.objective],
            layout,
            seed,
        )

    def _prior_draws(
        self, rows: dict[str, np.ndarray], draws: int, seed: int
    ) -> dict[str, np.ndarray] | None:
        if self.model is None:
            return None
        keys, fitted = jax.random.split(jax.random.key(seed), draws), (self.posterior, self.structure)
        try:  # rows are alike under the prior, so a model of that size stands for the whole
            subset = self._blank_data(len(rows["user"]), rows["item"])
            return prior_draws(
                self.model, subset, *fitted, {s: np.arange(len(x)) for s, x in rows.items()}, keys
            )
        except (TypeError, ValueError):  # the function holds arrays of the whole data's size
            affordable = _MOST_PRIOR_NUMBERS // (sum(self.evidence.shape) * self._rates.theta.shape[-1])
            return (
                prior_draws(self.model, self._blank_data(), *fitted, rows, keys[:affordable])
                if affordable
                else None
            )

    def _blank_data(self, n_users: int | None = None, items: np.ndarray | None = None) -> ModelData:
        """Unobserved data of the training data's density, for some of its users and items or for all."""
        shape = n_users or len(self.users), len(self.items if items is None else items)
        total = self.evidence.data.sum(dtype=float) * shape[0] * shape[1] / len(self.users) / len(self.items)
        text = (self.text if items is None else self.text.rows(items)).on_device() if self.text else None
        return ModelData(None, *shape, float(total), text=text)

    @property
    def _likelihood(self) -> Likelihood | None:
        return fitted_likelihood(self.posterior, self.structure, self.model, self._blank_data)

    @property
    def _known_likelihood(self) -> Likelihood:
        if (likelihood := self._likelihood) is None:
            raise InputError(
                "Only the model knows its own likelihood. Give it again: pr.load(path, model=...)."
            )
        return likelihood
