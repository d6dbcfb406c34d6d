"""Untrained and hand-set policies."""

import functools

import jax
import numpy as np

from dlm_jax.policies import network
from dlm_jax.policies.design import Design, Inputs
from dlm_jax.policies.policy import Policy


@functools.cache
def untrained(method="rl_policy", action="bernoulli", **design):
    design = Design(**{"width": 8} | design)
    return Policy(jax.device_get(network.initialise(design, 0)), design, method, action)


def shaken(policy, scale=0.3):
    """With no weight left at zero."""
    rng = np.random.default_rng(0)
    noisy = jax.tree.map(
        lambda w: w + rng.normal(0, scale, w.shape).astype(w.dtype), policy.parameters
    )
    return Policy(noisy, policy.design, policy.method, policy.action)


def inputs(rows=3, columns=6, width=0, seed=0):
    rng = np.random.default_rng(seed)
    return Inputs(
        confidence=rng.random((rows, columns, 1), np.float32),
        hidden=rng.standard_normal((rows, columns, width), np.float32) if width else None,
        open=rng.random((rows, columns)) < 0.6,
        own=np.ones((rows, columns), bool),
        position=np.tile(np.arange(columns), (rows, 1)),
        time=rng.random(rows, np.float32),
    )
