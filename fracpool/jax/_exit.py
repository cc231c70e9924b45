"""Let XLA finish before Python exits. JAX waits only for programs with its own callbacks."""

import os

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def wait_for_xla(process: int) -> None:
    """A program that is still running would wait for the GIL for ever, and Python for it."""
    if os.getpid() != process:  # a forked child has none of XLA's threads
        return
    set_mesh = getattr(jax, "set_mesh", None) or jax.sharding.use_mesh  # type: ignore[attr-defined]
    cpus = jax.local_devices(backend="cpu")
    # Each device runs its programs in order, and so is done with those that span several.
    for devices in {*zip(cpus), tuple(cpus)}:
        with set_mesh(mesh := Mesh(devices, "all")):
            last = jax.jit(
                lambda: jnp.zeros(()), out_shardings=NamedSharding(mesh, PartitionSpec())
            )
            last().block_until_ready()
