"""What all of a run folder's files need: safe names, arrays on the host, and whole writes."""

import hashlib
import os
import re
from pathlib import Path

import jax
import numpy as np

from jaxopt_book.harness import devices


def file_name(label: str) -> str:
    """A name that every file system takes, and that no other label has."""
    plain = re.sub("[^a-z0-9_]+", "-", label.lower()).strip("-")[:40]
    return plain if plain == label else f"{plain}-{hashlib.sha256(label.encode()).hexdigest()[:8]}"


def on_host(leaf: jax.Array) -> np.ndarray:
    is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(leaf) if is_key else leaf)


def write_whole(path: Path, content: bytes) -> None:
    """Readers see the old file or the new one, never half of either. Only process 0 writes."""
    if not devices.is_first_process():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
