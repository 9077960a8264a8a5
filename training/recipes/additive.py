"""Additive models over a bag's tokens: the network's start, and the spread of its errors."""

import numpy as np
from scipy.sparse import csr_matrix, diags, vstack
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit

from aminet.arrays import Array
from aminet.findings.bags import Bags
from aminet.findings.vocabulary import Vocabulary

RIDGE, SMOOTHING = 3.0, 100.0
ITERATIONS = 40
DRAWS, MOST_ROWS = 32, 15_000
# Priors: how much more the findings may explain than the network does, and a knot's share of that.
SLACK, KNOT_SHARE = 2.0, 0.1


def main_effects(vocabulary: Vocabulary, bags: Bags, logits: Array) -> Array:
    """(token, output): a ridge regression on the (bag, output) `logits`. Row 0 is the intercept."""
    design, prior = design_matrix(vocabulary, bags), _prior(vocabulary, RIDGE, SMOOTHING)
    weights = np.ones(len(bags), np.float32)
    return _solve(design, weights, prior, logits, np.zeros((design.shape[1], logits.shape[1])))


def error_draws(
    vocabulary: Vocabulary, bags: Bags, logits: Array, known: Array, groups: Array, seed: int
) -> Array:
    """(token, draw): from the Laplace posterior of an additive logistic model about these logits.

    Args:
        logits: (bag,) calibrated.
        known: (bag,) 0 where the label is censored, and so carries no information.
        groups: (bag,) clusters, numbered from 0, whose rows share their noise.
    """
    every = -(-len(bags) // MOST_ROWS)  # In a large cohort, each row stands for several.
    bags, logits, known, groups = bags[::every], logits[::every], known[::every], groups[::every]
    random, design = np.random.default_rng(seed), design_matrix(vocabulary, bags)
    information = (every * expit(logits) * expit(-logits) * known + 1e-9).astype(np.float32)
    ridge = max(bags.sizes.mean(), 1) / (SLACK * max(logits.var(), 0.25))
    prior = _prior(vocabulary, ridge, ridge / KNOT_SHARE)
    noise = random.normal(size=(groups.max() + 1, DRAWS))[groups] / np.sqrt(information)[:, None]
    prior_noise = prior.T @ random.normal(size=(prior.shape[0], DRAWS))
    return _solve(design, information, prior, noise, prior_noise)


def design_matrix(vocabulary: Vocabulary, bags: Bags) -> csr_matrix:
    """A number is shared between its two knots, as in the embedding."""
    tokens, fractions = bags.tokens[bags.mask], bags.fractions[bags.mask]
    pairs = np.column_stack([1 - fractions, fractions]), np.column_stack([tokens, tokens + 1])
    starts, shape = 2 * np.r_[0, np.cumsum(bags.sizes)], (len(bags), vocabulary.size + 1)
    design = csr_matrix((pairs[0].ravel(), pairs[1].ravel(), starts), shape)
    design.eliminate_zeros()
    return design


def _prior(vocabulary: Vocabulary, ridge: float, smoothing: float) -> csr_matrix:
    """The root of the penalty. It draws each effect towards 0, and each knot towards the next."""
    has_next = np.zeros(vocabulary.size, np.float32)
    for finding, first in zip(vocabulary.findings, vocabulary.first_tokens, strict=False):
        has_next[first : first + max(len(finding.knots) - 1, 0)] = smoothing**0.5
    steps = diags([-has_next, has_next], [0, 1], (vocabulary.size, vocabulary.size + 1))
    return vstack([steps, diags(np.full(vocabulary.size + 1, ridge**0.5))], "csr", np.float32)


def _solve(
    design: csr_matrix, weights: Array, prior: csr_matrix, targets: Array, extra: Array
) -> Array:
    """Weighted, penalised least squares with a free intercept, by conjugate gradients."""
    size, penalty, shares = design.shape[1], prior.T @ prior, weights / weights.sum()

    def normal(effects: Array) -> Array:
        fitted = design @ effects.astype(np.float32)
        return np.asarray(design.T @ (weights * (fitted - shares @ fitted)) + penalty @ effects)

    equations = LinearOperator((size, size), normal, dtype=np.float32)
    scaling = diags(1 / (design.power(2).T @ weights + penalty.diagonal()))
    sides = design.T @ (weights[:, None] * (targets - shares @ targets)).astype(np.float32) + extra
    solved = [cg(equations, side, M=scaling, rtol=1e-3, maxiter=ITERATIONS)[0] for side in sides.T]
    effects = np.column_stack(solved).astype(np.float32)
    effects[0] = shares @ (targets - design @ effects)
    return effects
