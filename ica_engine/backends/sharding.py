"""JAX arrays that are sharded across several devices."""

from contextlib import AbstractContextManager, nullcontext
from importlib import import_module

from .arrays import Array, is_jax, is_traced


def count_devices(x: Array) -> int:
    """The size of the mesh of `x`. While tracing, its partitioning is not yet known."""
    return max(1, int(import_module("jax").typeof(x).sharding.mesh.size))


def to_auto_sharding(x: Array) -> Array:
    """The same shards on a mesh with automatic axes, where the compiler partitions each result.

    With explicit axes, the default of `jax.make_mesh`, each sum would need an output sharding.
    """
    if not is_jax(x) or is_traced(x) or not hasattr(getattr(x, "sharding", None), "mesh"):
        return x
    jax, mesh = import_module("jax"), x.sharding.mesh
    auto_mesh = jax.sharding.Mesh(mesh.devices, mesh.axis_names)
    return jax.device_put(x, jax.sharding.NamedSharding(auto_mesh, x.sharding.spec))


def suspend_ambient_mesh(x: Array) -> AbstractContextManager[object]:
    """Suspend the user's `jax.set_mesh`, which would reject arrays on any other mesh."""
    jax = import_module("jax")
    if is_traced(x) or not jax.sharding.get_abstract_mesh().explicit_axes:
        return nullcontext()
    context: AbstractContextManager[object] = jax.set_mesh(None)
    return context
