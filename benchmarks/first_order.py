"""The cost of first-order updates, against optax, PyTorch and the speed of memory."""

import statistics

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch

import jaxopt_book as jb
from benchmarks.measure import Target, compiled, interleaved, print_table, stepper

# Ours, and optax's optimizer with the same state and arithmetic.
PAIRS = {
    "sgd": (jb.sgd(1e-3), optax.sgd(1e-3)),
    "momentum": (jb.momentum(1e-3), optax.sgd(1e-3, 0.9)),
    "nesterov": (jb.nesterov(1e-3), optax.sgd(1e-3, 0.9, nesterov=True)),
    "adagrad": (jb.adagrad(1e-3), optax.adagrad(1e-3)),
    "rmsprop": (jb.rmsprop(1e-3), optax.rmsprop(1e-3)),
    "rmsprop_nesterov": (
        jb.rmsprop_nesterov(1e-3),
        optax.rmsprop(1e-3, momentum=0.9, nesterov=True),
    ),
    "adadelta": (jb.adadelta(), optax.adadelta(1.0)),
    "adam": (jb.adam(), optax.adam(1e-3)),
}
TREES = {
    "1 leaf of 16M": [2**24],
    "60 leaves": [(256, 256), (256,), (256, 128)] * 20,
    "600 small leaves": [(64, 64), (64,), (64, 32), (32,)] * 150,
}


def random_tree(shapes):
    random = np.random.default_rng(0)
    return [jnp.asarray(random.standard_normal(shape, np.float32)) for shape in shapes]


def jax_step(tx, grads):
    def step(carry, grads):
        updates, state = tx.update(grads, carry[1], carry[0])
        return optax.apply_updates(carry[0], updates), state

    carry = jax.tree.map(jnp.copy, (grads, tx.init(grads)))
    seconds, program = compiled(step, carry, grads)
    return stepper(program, carry, grads), seconds


def torch_step(grads):
    params = [torch.tensor(np.array(g), requires_grad=True) for g in grads]
    for p in params:
        p.grad = p.detach().clone()
    return torch.optim.Adam(params, fused=True).step


def stream(tx, grads):
    """The same traffic with the least arithmetic: add the gradient to each array of a step."""
    arrays = [leaf for leaf in jax.tree.leaves((grads, tx.init(grads))) if leaf.ndim]
    arrays = [jnp.copy(array) for array in arrays]
    add = jax.jit(lambda arrays, g: [array + g for array in arrays], donate_argnums=0)
    return stepper(add, arrays, grads[0])


def main(names=tuple(PAIRS)):
    rows, targets = [], []
    for tree, shapes in TREES.items():
        grads, found = random_tree(shapes), []
        for name in names:
            (ours, our_compile), (peer, peer_compile) = (jax_step(tx, grads) for tx in PAIRS[name])
            calls = {"ours": ours, "optax": peer}
            if len(grads) == 1:
                calls["streaming"] = stream(PAIRS[name][0], grads)
            if name == "adam":
                calls["PyTorch fused"] = torch_step(grads)
            seconds = interleaved(calls)
            ratios = {
                "step": seconds["optax"] / seconds["ours"],
                "compile": peer_compile / our_compile,
            }
            if "streaming" in seconds:
                ratios["share of bandwidth"] = seconds["streaming"] / seconds["ours"]
            found.append(ratios)
            rows.append(
                {"tree": tree, "rule": name}
                | {f"{who}, ms": 1e3 * value for who, value in seconds.items()}
                | {"our compile, s": our_compile, "optax compile, s": peer_compile, **ratios}
            )
        goals = {"step": 1.2 if len(grads) > 100 else 1, "compile": 1, "share of bandwidth": 0.9}
        for kind in found[0]:
            ratios = [one[kind] for one in found]
            work = f"First order, {tree}, {kind} (lowest {min(ratios):.2f})"
            targets.append(Target(work, statistics.geometric_mean(ratios), goals[kind]))
    print_table("One update in float32, applied in place", rows)
    return targets


if __name__ == "__main__":
    main()
