"""The experts' products on a Hopper GPU, in Pallas Mosaic GPU. Weights are read where they lie."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, Float, Int

from dlm_jax.models.devices.tiles import HOPPER_TILE

_ROWS, _OUTPUTS, _INPUTS = HOPPER_TILE
_STAGES = 4  # So many slices of the inputs are on their way to shared memory at a time.


def grouped_product(
    rows: Float[Array, "rows inputs"],
    owners: Int[Array, " tiles"],
    matrices: Sequence[Float[Array, "experts outputs inputs"]],
    combine: Callable[..., Array] = lambda product: product,
) -> Float[Array, "tiled_rows outputs"]:
    """Multiply each tile of rows by its owner's `matrices`, and `combine` the float32 products.

    If `rows` is a single tile, every owner gets it. A tile whose owner is no expert is skipped, and
    its outputs are left undefined.
    """
    experts, outputs, inputs = matrices[0].shape

    def one_block(owners: Any, rows: Any, *refs: Any) -> None:
        """One block of threads computes one tile's share of the outputs."""
        *stacks, result = refs
        tile, share = jax.lax.axis_index("tile"), jax.lax.axis_index("share")
        owner, source = owners[tile], tile % (rows.shape[0] // _ROWS)

        def multiply(*sums: Any) -> Array:
            def add_slice(_: Any, own_rows: Any, *weights: Any) -> None:
                for total, weight in zip(sums, weights, strict=True):
                    plgpu.wgmma(total, own_rows, weight.transpose((1, 0)))

            # A product is asynchronous, so its operands must stay in place for one more step.
            of_rows = plgpu.BlockSpec((_ROWS, _INPUTS), lambda at: (source, at), delay_release=1)
            of_weights = plgpu.BlockSpec(
                (_OUTPUTS, _INPUTS), lambda at: (share, at), delay_release=1
            )
            over_inputs = plgpu.emit_pipeline(
                add_slice,
                grid=(inputs // _INPUTS,),
                in_specs=[of_rows] + [of_weights] * len(stacks),
                max_concurrent_steps=_STAGES,
            )
            over_inputs(rows, *(stack.at[owner] for stack in stacks))
            return combine(*(total[...] for total in sums))

        def store(products: Array, staging: Any) -> None:
            staging[...] = products.astype(staging.dtype)
            plgpu.commit_smem()
            place = pl.ds(tile * _ROWS, _ROWS), pl.ds(share * _OUTPUTS, _OUTPUTS)
            plgpu.copy_smem_to_gmem(staging, result.at[place])
            plgpu.wait_smem_to_gmem(0)

        @pl.when(owner < experts)
        def _() -> None:
            sums = [plgpu.WGMMAAccumulatorRef((_ROWS, _OUTPUTS)) for _ in stacks]
            products = pl.run_scoped(multiply, *sums)
            pl.run_scoped(
                functools.partial(store, products), plgpu.SMEM(products.shape, result.dtype)
            )

    kernel = plgpu.kernel(
        one_block,
        out_type=jax.ShapeDtypeStruct((len(owners) * _ROWS, outputs), rows.dtype),
        grid=(len(owners), outputs // _OUTPUTS),
        grid_names=("tile", "share"),
        compiler_params=plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Warpgroup),
    )
    products: Array = kernel(owners, rows, *matrices)
    return products
