"""Time and memory of `diagnose` on the small CNN, as its parameters grow with the image."""

import jax
import optax

import jaxopt_book as jb
from benchmarks.measure import print_table, timed
from jaxopt_book.harness import SmallCNN


def measure(side):
    model, key = SmallCNN(), jax.random.key(0)
    images, labels = (
        jax.random.normal(key, (16, side, side, 3)),
        jax.random.randint(key, (16,), 0, 10),
    )
    params = model.init(key, images)

    def loss(params):
        return optax.softmax_cross_entropy_with_integer_labels(
            model.apply(params, images), labels
        ).mean()

    program = jax.jit(lambda params: jb.diagnose(loss, params)).lower(params).compile()
    seconds, diagnosis = timed(lambda: program(params))
    size, memory = optax.tree.size(params), program.memory_analysis().temp_size_in_bytes
    return {
        "parameters": f"{size:,}",
        "seconds": seconds,
        "MB": memory / 1e6,
        "bytes a parameter": memory / size,
        "dense Hessian, GB": 4 * size**2 / 1e9,
        "lowest": float(diagnosis.lowest.value),
        "highest": float(diagnosis.highest.value),
    }


if __name__ == "__main__":
    print_table("diagnose on a batch of 16", [measure(side) for side in (32, 48, 64)])
