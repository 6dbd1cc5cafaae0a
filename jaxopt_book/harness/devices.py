"""Data parallelism: every device holds the whole state, and takes a share of each batch."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def _over_all_devices(*spec: str) -> Any:
    if jax.device_count() == 1:
        return None
    return NamedSharding(Mesh(np.array(jax.devices()), ("batch",)), PartitionSpec(*spec))


def jit(function: Callable, **options: Any) -> Any:
    """`jax.jit` with every argument and result whole on every device."""
    return jax.jit(
        function, in_shardings=_over_all_devices(), out_shardings=_over_all_devices(), **options
    )


def replicate(tree: Any) -> Any:
    """Put arrays that every process has in its own memory onto every device."""
    if jax.device_count() == 1:
        return jax.device_put(tree)
    return jax.tree.map(
        lambda leaf: jax.make_array_from_callback(
            leaf.shape, _over_all_devices(), leaf.__getitem__
        ),
        tree,
    )


def share_out(batch: Any) -> Any:
    """Inside jit: split the leading axis among the devices, unevenly if need be."""
    sharding = _over_all_devices("batch")
    return batch if sharding is None else jax.lax.with_sharding_constraint(batch, sharding)


def is_first_process() -> bool:
    return jax.process_index() == 0


def check_processes_agree(numbers: list[int]) -> None:
    """Also a barrier: no process returns before all have called."""
    if jax.process_count() > 1:
        everyones = multihost_utils.process_allgather(np.array(numbers, np.uint32))
        if (everyones != everyones[0]).any():
            raise ValueError(
                "The processes disagree about the settings, the data or what is already done. "
                "Give them all the same command, and an output folder that they share."
            )


def as_in_first_process(number: int) -> int:
    """For a decision that all processes must take alike."""
    if jax.process_count() == 1:
        return number
    return int(multihost_utils.broadcast_one_to_all(np.int32(number)))


def description() -> str:
    count, kind = jax.device_count(), jax.devices()[0].device_kind
    return kind if count == 1 else f"{count} x {kind}"
