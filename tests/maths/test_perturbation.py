"""Gradients from mirrored pairs, on a quadratic whose gradient is known."""

import itertools

import numpy as np

from sb3_pg_extras.maths import perturbation

CURVATURE, PEAK, MEAN = np.array([[2, 0.5], [0.5, 1]]), np.array([1, -1]), np.array([0, 0.5])


def quadratic_pairs(changes):
    errors = np.stack([MEAN + changes, MEAN - changes], axis=1) - PEAK
    return -np.einsum("mki,ij,mkj->mk", errors, CURVATURE, errors) / 2


def test_finite_differences_are_exact_on_a_quadratic():
    signs, noise = np.array(list(itertools.product((-1, 1), repeat=2))), np.random.default_rng(0).normal(size=(3, 2))
    np.testing.assert_allclose(perturbation.mirrored_gradient(signs, quadratic_pairs(0.3 * signs), 0.3), [1.25, -1])
    np.testing.assert_allclose(
        perturbation.regression_gradient(noise, quadratic_pairs(0.3 * noise), 0.3, 0), [1.25, -1]
    )


def test_pgpes_gradients_on_a_quadratic():
    std, noises = np.array([0.5, 0.2]), np.random.default_rng(0).normal(size=(8000, 3, 2))
    pairs = [(noise, quadratic_pairs(std * noise)) for noise in noises]
    estimates = np.array([[perturbation.mirrored_gradient(*p, std), perturbation.log_std_gradient(*p)] for p in pairs])
    errors = estimates.mean(axis=0) - [[1.25, -1], [-0.5, -0.04]]
    assert np.all(np.abs(errors) < 4 * estimates.std(axis=0) / np.sqrt(len(noises)))


def test_the_best_pairs_are_those_with_the_best_member():
    assert perturbation.best_pairs(np.array([[1, 2], [9, 9], [3, 0], [0, 9]]), 3).tolist() == [3, 1, 2]
