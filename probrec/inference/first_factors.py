"""Factors of a sparse matrix to start SVI from: HPF's warm-up if they are positive, and an SVD if signed."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from probrec.data.interactions import Interactions
from probrec.inference.hpf_ascent import default_start
from probrec.serving.posterior import Gamma, Marginal, Normal, marginal
from probrec.serving.scorers import FactorScorer
from probrec.sparse.csr import entry_rows, with_data

_POWER_STEPS = 1
_BIAS_SHRINKAGE = 10.0  # in ratings
_NOISE = 0.01  # as a share of a factor's typical size. It parts the factors past the matrix's rank
_FIRST_SCALE = 0.7  # likewise. A narrower start would draw a learned scale of the prior down with it
_LEVEL_CONCENTRATION = 100.0


class FirstFactors(NamedTuple):
    """Each is 1 × rows × factors."""

    left: Marginal
    right: Marginal
    seed: int  # for dropout, so that SVI has the masks that coordinate ascent would


def positive_factors(data: Interactions, n_factors: int, rng: np.random.Generator) -> FirstFactors:
    engine = default_start(data, n_factors)
    state = engine.init(rng)
    posterior = engine.posterior(state)
    left, right = (marginal(posterior, site, Gamma) for site in engine.structure.factor_sites)
    return FirstFactors(left, right, int(state.mask_seed))


def level_factors(first: FirstFactors, mean_score: float) -> FirstFactors:
    """For ratings, of which the number says nothing: every row adds up alike, to give this mean score."""
    left, right = (q.mean / q.mean.sum(-1, keepdims=True) for q in (first.left, first.right))
    size = np.sqrt(mean_score / np.vdot(left.mean(1), right.mean(1)))
    concentration = np.float32(_LEVEL_CONCENTRATION)
    left, right = (Gamma(np.full_like(x, concentration), concentration / (size * x)) for x in (left, right))
    return FirstFactors(left, right, first.seed)


def signed_factors(matrix: sp.csr_array, n_factors: int, rng: np.random.Generator) -> FirstFactors:
    """The leading singular vectors, by a randomised SVD, with the singular values shared evenly."""
    rank = min(n_factors, *matrix.shape)
    basis = matrix @ rng.standard_normal((matrix.shape[1], rank), np.float32)
    for _ in range(_POWER_STEPS):
        basis = matrix @ (matrix.T @ _orthonormal(basis))
    basis = _orthonormal(basis)
    projected = matrix.T @ basis
    squares, rotation = np.linalg.eigh(projected.T.astype(float) @ projected)
    roots = np.maximum(squares[::-1], 1e-12 * squares.max() + 1e-30) ** 0.25  # of the singular values
    rotation = rotation[:, ::-1]

    def as_marginal(vectors: np.ndarray) -> Normal:
        factors = np.pad(vectors, ((0, 0), (0, n_factors - rank)))
        size = float(np.sqrt(np.square(factors).mean())) or 1.0
        factors += np.float32(_NOISE * size) * rng.standard_normal(factors.shape, np.float32)
        return Normal(factors[None], np.full_like(factors[None], _FIRST_SCALE * size))

    left = as_marginal(basis @ (rotation * roots).astype(np.float32))
    right = as_marginal(projected @ (rotation / roots).astype(np.float32))
    return FirstFactors(left, right, int(rng.integers(2**32)))


def sized_for(first: FirstFactors, ratings: sp.csr_array) -> FirstFactors:
    """An SVD takes the unrated pairs for zeros. So it is scaled up to fit the rated ones, by least squares.

    From factors that are too small, a learned scale of their prior would shrink them to nothing.
    """
    scores = FactorScorer(first.left.mean[0], first.right.mean[0]).pair_scores(
        entry_rows(ratings), ratings.indices
    )
    size = np.float32(max(np.vdot(scores, ratings.data) / (np.vdot(scores, scores) + 1e-30), 1) ** 0.5)
    left, right = (Normal(size * q.mean, size * np.sqrt(q.variance)) for q in (first.left, first.right))
    return FirstFactors(left, right, first.seed)


def without_biases(ratings: sp.csr_array) -> sp.csr_array:
    """The ratings, less their mean and a shrunken mean of each item's and each user's."""
    residuals = ratings.data - ratings.data.mean()
    for owners in (ratings.indices, entry_rows(ratings)):
        biases = np.bincount(owners, residuals) / (np.bincount(owners) + _BIAS_SHRINKAGE)
        residuals = residuals - biases[owners]
    return with_data(ratings, residuals.astype(np.float32))


def _orthonormal(vectors: np.ndarray) -> np.ndarray:
    """A basis of their span. Going through the small Gram matrix is several times quicker than a QR."""
    squares, rotation = np.linalg.eigh(vectors.T.astype(float) @ vectors)
    lengths = np.sqrt(np.maximum(squares, 1e-12 * squares.max() + 1e-30))
    return vectors @ (rotation / lengths).astype(np.float32)
