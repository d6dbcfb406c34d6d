"""The readers that the TPU checks rest on. The compiles themselves are in tests/pod."""

import jax
import jax.numpy as jnp

from dlm_jax import sharding
from dlm_jax.preflight.topology import Topology
from tools.tpu_compile.cases import Case, Outcome
from tools.tpu_compile.reading import Collective, collectives


def test_a_gathered_weight_is_found_and_is_a_fault():
    mesh = sharding.make_mesh((1, 4))
    split = sharding.partition(mesh, ("mlp", None), (256, 256))
    weight = jax.ShapeDtypeStruct((256, 256), jnp.float32, sharding=split)
    gather = jax.jit(lambda weight: weight, out_shardings=sharding.replicated(mesh))
    found = collectives(gather.lower(weight).compile().as_text())

    assert found == [Collective("all-gather", 4 * 256 * 256, "", 1)]
    assert Outcome(Case("decode", "llada-8b", Topology("v5e", "2x4")), 0, found).faults() == found


def test_a_large_sum_is_a_fault_only_without_tensor_parallelism():
    line = (
        "%a = bf16[16,32,4096]{2,1,0:T(8,128)(2,1)S(1)} all-reduce(%b), channel_id=1, "
        'metadata={op_name="jit(advance)/while/body/step/32_layers/while/body/dot_general"}'
    )
    found = collectives(line)

    assert found == [Collective("all-reduce", 2 * 16 * 32 * 4096, "step", 32)]
    for chip, faults in (("v5e", []), ("v6e", found)):
        assert (
            Outcome(Case("decode", "llada-8b", Topology(chip, "2x4")), 0, found).faults() == faults
        )
