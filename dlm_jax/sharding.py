"""The mesh, and which logical axes are split over which of its axes."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from dlm_jax import hosts
from dlm_jax.errors import UserError

MESH_AXES = ("data", "model")
_MESH_AXIS_OF = {
    "batch": "data",
    "heads": "model",
    "kv_heads": "model",
    "experts": "model",
    "mlp": "model",
    "vocab": "model",
}

MeshLike = Mesh | Sequence[int] | None
P = ParamSpec("P")
T = TypeVar("T")


def make_mesh(shape: MeshLike = None, devices: Sequence[Any] | None = None) -> Mesh:
    """Make a (data, model) mesh, by default (-1, 1). A size of -1 takes the remaining devices."""
    if isinstance(shape, Mesh):
        if shape.axis_names != MESH_AXES:
            raise UserError(f"A mesh needs the axes {MESH_AXES}, not {shape.axis_names}.")
        return Mesh(shape.devices, MESH_AXES, axis_types=(AxisType.Auto,) * 2)
    devices = jax.devices() if devices is None else devices
    if jax.process_count() > 1 and not hosts.are_several():
        raise UserError(
            "This TPU slice has several hosts. Add --tpu-slice=gce (or gke) to the command; in "
            "Python, call jax.distributed.initialize() first."
        )
    # A host with no device in the mesh could not take part.
    sizes = mesh_sizes(shape, len(devices), uses_all=len({d.process_index for d in devices}) > 1)
    # A slice's physical axes are wider than a useful model axis, so one of them is split.
    grid = mesh_utils.create_device_mesh(
        sizes, devices[: math.prod(sizes)], allow_split_physical_axes=True
    )
    return Mesh(grid, MESH_AXES, axis_types=(AxisType.Auto,) * 2)


def mesh_sizes(shape: Sequence[int] | None, devices: int, uses_all: bool) -> tuple[int, int]:
    sizes = (-1, 1) if shape is None or shape == () else shape
    if (
        not isinstance(sizes, Sequence)
        or len(sizes) != 2
        or not all(isinstance(size, int) and (size > 0 or size == -1) for size in sizes)
        or tuple(sizes) == (-1, -1)
    ):
        raise UserError(f"mesh must be two sizes, (data, model), such as (2, 4); not {shape!r}.")
    left = max(1, devices // abs(math.prod(sizes)))
    data, model = (left if size == -1 else size for size in sizes)
    if data * model > devices or (uses_all and data * model < devices):
        raise UserError(
            f"The mesh {data, model} needs {data * model} devices and there are {devices}. "
            f"These meshes use them all: {meshes_of(devices)}."
        )
    return data, model


def meshes_of(devices: int, suits: Callable[[int], bool] = lambda width: True) -> str:
    widths = (width for width in range(1, devices + 1) if devices % width == 0 and suits(width))
    return ", ".join(str((devices // width, width)) for width in widths)


def partition(mesh: Mesh, axes: Sequence[str | None], shape: Sequence[int]) -> NamedSharding:
    """Split each logical axis over its mesh axis, unless it does not divide or that is taken."""
    names: list[str | None] = []
    for axis, size in zip(axes, shape, strict=False):
        name = _MESH_AXIS_OF.get(axis or "")
        names.append(name if name and name not in names and size % mesh.shape[name] == 0 else None)
    return NamedSharding(mesh, PartitionSpec(*names))


def constrained(mesh: Mesh, axes: Sequence[str | None], array: jax.Array) -> jax.Array:
    """Inside `jit`, make the compiler split `array` as `partition` does."""
    placed: jax.Array = jax.lax.with_sharding_constraint(array, partition(mesh, axes, array.shape))
    return placed


def spread(placement: NamedSharding, shape: Sequence[int], skip: int = 0) -> NamedSharding:
    """Also split an array over `data`, along its first axis that divides, after `skip`.

    A GPU gathers along any other axis only after it has transposed the array.
    """
    sizes = placement.mesh.shape
    axes = [*placement.spec, *[None] * (len(shape) - len(placement.spec))]
    for axis in range(skip, len(shape)):
        if shape[axis] % (sizes["data"] * sizes.get(axes[axis], 1)) == 0:
            axes[axis] = (axes[axis], "data") if axes[axis] else "data"
            break
    return NamedSharding(placement.mesh, PartitionSpec(*axes))


def from_host(tree: T, placement: NamedSharding) -> T:
    """Put arrays on the devices. Each host must hold them whole, and fills its own devices."""

    def place(whole: np.ndarray) -> jax.Array:
        return jax.make_array_from_callback(whole.shape, placement, lambda part: whole[part])

    placed: T = jax.tree.map(lambda leaf: place(np.asarray(leaf)), tree)
    return placed


def to_host(tree: T) -> T:
    """Copy arrays from the devices, so that every host gets each of them whole."""
    if remote := [leaf for leaf in jax.tree.leaves(tree) if not leaf.is_fully_addressable]:
        tree = _gatherer(remote[0].sharding.mesh)(tree)
    whole: T = jax.device_get(tree)
    return whole


@functools.cache
def _gatherer(mesh: Mesh) -> Callable[[Any], Any]:
    return jax.jit(lambda tree: tree, out_shardings=replicated(mesh))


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
    """Return the smallest batch of at least `rows` that splits evenly over the mesh."""
    shards: int = mesh.shape["data"]
    return shards * math.ceil(rows / shards)
