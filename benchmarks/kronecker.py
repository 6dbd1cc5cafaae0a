"""What SOAP and KL-Shampoo cost on a GPT-2 small tree: state, a layer's step, and compilation."""

import os
import statistics
import subprocess
import sys

import jax
import jax.numpy as jnp
import optax

import jaxopt_book as jb
from benchmarks.measure import compiled, interleaved, print_table, stepper, timed
from benchmarks.transformer import muon
from jaxopt_book.harness.tasks.transformer import Transformer
from jaxopt_book.parts.linear.orthonormal import orthonormal_rows

WIDTH, HEADS, LAYERS, CONTEXT, VOCABULARY = 768, 12, 12, 1024, 50257
OPTIMIZERS = {"adamw": optax.adamw, "muon": muon, "soap": jb.soap, "kl_shampoo": jb.kl_shampoo}


def hidden_layers(width, layers):
    """The shapes of the blocks, without embeddings and logits."""
    model, tokens = Transformer(width, layers, HEADS), jnp.zeros((1, 8), int)
    params = jax.eval_shape(model.init, jax.random.key(0), tokens)["params"]
    return {name: part for name, part in params.items() if name[0].isupper()}


def random_like(shapes):
    return optax.tree.random_like(jax.random.key(0), shapes)


def program(make, params):
    """Seconds to compile a step, and a call that takes one."""
    tx = make(1e-3)

    def step(state, grads):
        updates, opt_state = tx.update(grads, state[1], state[0])
        return optax.apply_updates(state[0], updates), opt_state

    state = jax.tree.map(jnp.copy, params), jax.jit(tx.init)(params)
    seconds, step = compiled(step, state, params)
    return seconds, stepper(step, state, params)


def state_sizes():
    tables = {"tokens": (VOCABULARY, WIDTH), "positions": (CONTEXT, WIDTH)}
    shapes = {name: jax.ShapeDtypeStruct(shape, jnp.float32) for name, shape in tables.items()}
    lines = jb.matrix_summary(hidden_layers(WIDTH, LAYERS) | shapes).splitlines()
    print("\n".join(line for line in lines if "Adam" not in line))


def layer_steps():
    params = random_like(hidden_layers(WIDTH, 1))
    steps = {name: program(make, params)[1] for name, make in OPTIMIZERS.items()}
    seconds = {name: [] for name in steps}
    for _ in range(20):
        for name, step in steps.items():
            seconds[name].append(timed(step)[0])
    rows = [
        {"optimizer": name, "mean": 1e3 * statistics.mean(s[10:]), "longest": 1e3 * max(s[10:])}
        for name, s in seconds.items()
    ]
    print_table("Milliseconds for the update of one layer, over steps 11 to 20", rows)


def compilation():
    rows = []
    for layers in (1, 12):
        params = random_like(hidden_layers(96, layers))
        seconds = {name: program(make, params)[0] for name, make in OPTIMIZERS.items()}
        rows.append({"layers": layers, **seconds})
    print_table("Seconds to trace and compile an update", rows)


def factorizations():
    matrices = jax.random.normal(jax.random.key(0), (4, 256, 256))
    ours, lapack = jax.jit(jax.vmap(orthonormal_rows)), jax.jit(jnp.linalg.qr)
    calls = {"ours": lambda: ours(matrices), "jnp.linalg.qr": lambda: lapack(matrices)}

    def row(machine):
        return {"machine": machine} | {name: 1e3 * s for name, s in interleaved(calls).items()}

    rows = [row("idle")]
    spin = [sys.executable, "-c", "while True: pass"]
    spinners = [subprocess.Popen(spin) for _ in range(os.cpu_count())]
    try:
        rows.append(row("every core busy"))
    finally:
        for spinner in spinners:
            spinner.kill()
    print_table("Milliseconds for the QR factorizations of four matrices of 256", rows)


if __name__ == "__main__":
    state_sizes()
    layer_steps()
    compilation()
    factorizations()
