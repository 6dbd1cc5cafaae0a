"""The small CNN against stock Flax layers and PyTorch: a step, a curvature product, a search."""

import functools
import itertools

import jax
import numpy as np
import optax

import jaxopt_book as jb
from benchmarks import stock_cnn
from benchmarks.measure import (
    Target,
    compiled,
    interleaved,
    peak_megabytes,
    print_table,
    stepper,
    timed,
)
from benchmarks.stock_cnn import StockCNN
from jaxopt_book.harness import ImageTask, SmallCNN, load_data
from jaxopt_book.harness.contenders import contenders
from jaxopt_book.harness.feed import Feed
from jaxopt_book.harness.step import Stepper

CIFAR, MNIST = (32, 32, 3), (28, 28, 1)


def batch_of(size, shape=CIFAR):
    pixels, labels = stock_cnn.random_images(size, shape)
    return jax.device_put((pixels / np.float32(255), labels))


def harness_step(batch_size, shape=CIFAR):
    data = load_data(dict(zip(("x_train", "y_train"), stock_cnn.random_images(2000, shape))))
    feed = Feed(ImageTask(data), batch_size)
    adam = Stepper(feed, *contenders("adam", None, "constant"))
    batch = next(feed.shuffled(feed.everything, 0, 0))
    return stepper(adam.step, adam.start(0, 1e-3, 10**6), feed.train, batch), adam.compile_seconds


def stock_step(images, labels):
    params, tx = StockCNN().init(jax.random.key(0), images), optax.adam(1e-3)
    arguments = (params, tx.init(params)), images, labels
    seconds, program = compiled(stock_cnn.flax_step(tx), *arguments)
    return stepper(program, *arguments), seconds


def training_steps():
    rows, targets = [], []
    for shape, size in itertools.product((MNIST, CIFAR), (32, 96, 256)):
        (ours, our_compile), (stock, stock_compile) = (
            harness_step(size, shape=shape),
            stock_step(*batch_of(size, shape)),
        )
        calls = {
            "ours": ours,
            "stock Flax": stock,
            "PyTorch": stock_cnn.torch_step(*batch_of(size, shape)),
        }
        seconds = interleaved(calls, rounds=5, turn=0.25)
        rows.append(
            {"pixels": shape[0], "batch": size}
            | {f"{name}, ms": 1e3 * value for name, value in seconds.items()}
            | {"our compile, s": our_compile, "stock compile, s": stock_compile}
            | {f"{name}, MB": peak_megabytes(call) for name, call in calls.items()}
        )
        for peer, goal in [("stock Flax", 4), ("PyTorch", 1.3)]:
            ratio = seconds[peer] / seconds["ours"]
            work = f"CNN step at {shape[0]} pixels and batch {size}, against {peer}"
            targets.append(Target(work, ratio, goal))
    print_table("One Adam step of the small CNN", rows)
    return targets


def hessian_product(loss, params):
    return jb.parts.hessian(loss, params).product(params)


def line_search(loss, params):
    tx = optax.chain(jb.sgd(1.0), jb.wolfe_line_search())
    value, grad = jax.value_and_grad(loss)(params)
    return tx.update(grad, tx.init(params), params, value=value, grad=grad, value_fn=loss)[0]


def second_order_work():
    batch, rows, targets = batch_of(64), [], []
    params = StockCNN().init(jax.random.key(0), batch[0])
    for title, work in [("Hessian-vector product", hessian_product), ("Line search", line_search)]:

        def run(model, params, batch, work=work):
            return work(lambda params: stock_cnn.loss_of(model, params, *batch), params)

        calls, row = {}, {"work": title}
        for name, model in [("ours", SmallCNN()), ("stock", StockCNN())]:
            lower = functools.partial(jax.jit(run, static_argnums=0).lower, model, params, batch)
            row[f"{name}, compile s"], program = timed(lambda lower=lower: lower().compile())
            calls[name] = functools.partial(program, params, batch)
            row[f"{name}, MB"] = peak_megabytes(calls[name])
        ours, stock = (call() for call in calls.values())
        error = optax.tree.norm(optax.tree.sub(ours, stock)) / optax.tree.norm(stock)
        seconds = interleaved(calls, rounds=5)
        rows.append(
            row
            | {f"{name}, ms": 1e3 * value for name, value in seconds.items()}
            | {"relative difference": float(error)}
        )
        targets.append(Target(f"{title} on the CNN", seconds["stock"] / seconds["ours"], 3))
    print_table("On the small CNN at batch 64", rows)
    return targets


def main():
    return training_steps() + second_order_work()


if __name__ == "__main__":
    main()
