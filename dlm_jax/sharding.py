"""The mesh, and which logical axes are split over which of its axes."""

import math
from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar

import jax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from dlm_jax.errors import UserError

MESH_AXES = ("data", "model")
_MESH_AXIS_OF = {
    "batch": "data",
    "heads": "model",
    "kv_heads": "model",
    "mlp": "model",
    "vocab": "model",
}

MeshLike = Mesh | Sequence[int] | None
P = ParamSpec("P")
T = TypeVar("T")


def make_mesh(shape: MeshLike = None) -> Mesh:
    """A (data, model) mesh. One size may be -1, for the devices left; the default is (-1, 1)."""
    if isinstance(shape, Mesh):
        if shape.axis_names != MESH_AXES:
            raise UserError(f"A mesh needs the axes {MESH_AXES}, not {shape.axis_names}.")
        return Mesh(shape.devices, MESH_AXES, axis_types=(AxisType.Auto,) * 2)
    devices = jax.devices()
    sizes = (-1, 1) if shape is None or shape == () else shape
    if (
        not isinstance(sizes, Sequence)
        or len(sizes) != 2
        or not all(isinstance(size, int) and (size > 0 or size == -1) for size in sizes)
        or tuple(sizes) == (-1, -1)
    ):
        raise UserError(f"mesh must be two sizes, (data, model), such as (2, 4); not {shape!r}.")
    left = max(1, len(devices) // abs(math.prod(sizes)))
    sizes = tuple(left if size == -1 else size for size in sizes)
    if (needed := math.prod(sizes)) > len(devices):
        raise UserError(
            f"The mesh {sizes} needs {needed} devices and JAX sees {len(devices)}. "
            f"Use sizes whose product is at most that, such as ({len(devices)}, 1)."
        )
    return jax.make_mesh(sizes, MESH_AXES, (AxisType.Auto,) * 2, devices=devices[:needed])


def partition(mesh: Mesh, axes: Sequence[str | None], shape: Sequence[int]) -> NamedSharding:
    """Split each logical axis over its mesh axis, or replicate it if its size does not divide."""

    def mesh_axis(axis: str | None, size: int) -> str | None:
        if axis not in _MESH_AXIS_OF:
            return None
        name = _MESH_AXIS_OF[axis]
        return name if size % mesh.shape[name] == 0 else None

    return NamedSharding(mesh, PartitionSpec(*map(mesh_axis, axes, shape)))


def on_each_shard(mesh: Mesh, function: Callable[P, T]) -> Callable[P, T]:
    """Apply `function` to each data shard's own rows, with no traffic between the shards."""
    if mesh.shape["data"] == 1:
        return function
    rows = PartitionSpec("data")
    mapped: Callable[P, T] = jax.shard_map(
        function, mesh=mesh, in_specs=rows, out_specs=rows, axis_names={"data"}
    )
    return mapped


def by_rows(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec("data"))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def padded_rows(mesh: Mesh, rows: int) -> int:
    """The smallest batch of at least `rows` that splits evenly over the mesh."""
    shards: int = mesh.shape["data"]
    return shards * math.ceil(rows / shards)
