"""The final variables of each run, as Flax's msgpack: in a run folder, or else in memory."""

from pathlib import Path
from typing import Any

import jax
from flax import serialization, traverse_util

from jaxopt_book.harness.store.files import file_name, on_host, write_whole
from jaxopt_book.parts.kronecker.axes import path_of


class WeightStore:
    def __init__(self, run_folder: Path | None = None) -> None:
        self._folder = run_folder and run_folder / "weights"
        self._in_memory: dict[str, bytes] = {}

    def put(self, optimizer: str, seed: int, variables: Any) -> None:
        arrays = {path_of(k): on_host(leaf) for k, leaf in jax.tree.leaves_with_path(variables)}
        content = serialization.msgpack_serialize(traverse_util.unflatten_dict(arrays))
        if self._folder:
            write_whole(self._folder / _name(optimizer, seed), content)
        else:
            self._in_memory[_name(optimizer, seed)] = content

    def contains(self, optimizer: str, seed: int) -> bool:
        name = _name(optimizer, seed)
        return (self._folder / name).exists() if self._folder else name in self._in_memory

    def get(self, optimizer: str, seed: int, like: Any) -> Any:
        name = _name(optimizer, seed)
        content = (self._folder / name).read_bytes() if self._folder else self._in_memory[name]
        stored = serialization.msgpack_restore(content)
        if like is None:
            return stored
        arrays = traverse_util.flatten_dict(stored)
        return jax.tree.map_with_path(lambda keys, _: arrays[path_of(keys)], like)


def _name(optimizer: str, seed: int) -> str:
    return f"{file_name(optimizer)}-seed-{seed}.msgpack"
