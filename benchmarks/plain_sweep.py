"""A learning-rate sweep in plain Flax and optax, doing the training that `--tune` does.

It compiles once for all rates, through `optax.inject_hyperparams`.
"""

import sys

import jax
import numpy as np
import optax

from benchmarks.stock_cnn import StockCNN, flax_step


def main(file, trials, epochs, batch=64):
    data, model = np.load(file), StockCNN()
    images, labels = data["x_train"] / np.float32(255), data["y_train"]
    tx = optax.inject_hyperparams(optax.adam)(learning_rate=1e-3)
    init, apply = jax.jit(model.init), jax.jit(model.apply)
    step = jax.jit(flax_step(tx), donate_argnums=0)

    def train(rate, count):
        params = init(jax.random.key(0), images[:1])
        state = params, optax.tree.set(tx.init(params), learning_rate=jax.numpy.float32(rate))
        for epoch in range(epochs):
            order = np.random.default_rng(epoch).permutation(count)
            for rows in order[: count // batch * batch].reshape(-1, batch):
                state = step(state, images[rows], labels[rows])
        return state[0]

    def accuracy(params, images, labels):
        return float(np.mean(apply(params, images).argmax(1) == labels))

    kept = len(labels) * 9 // 10
    best = max(
        1e-3 * 10 ** ((np.arange(trials) - trials // 2) / 2),
        key=lambda rate: accuracy(train(rate, kept), images[kept:], labels[kept:]),
    )
    print(accuracy(train(best, len(labels)), data["x_test"] / np.float32(255), data["y_test"]))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
