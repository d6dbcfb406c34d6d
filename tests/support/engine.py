"""Driving the engine by hand."""

from dlm_jax import Engine


def engine_for(model, prompts, sampler, batch_size=None):
    engine = Engine(model, batch_size, expects_more=False)
    for prompt in prompts:
        engine.submit(prompt, sampler)
    return engine
