"""SOAP and KL-Shampoo against optax's AdamW and Muon, on a byte-level transformer. Pass a text.

Every run warms up for 5% of its steps and then decays linearly to zero, so a shorter run is a
whole run of its own, and not the start of a longer one.
"""

import argparse
import functools
import math
from pathlib import Path

import jax
import numpy as np
import optax

import jaxopt_book as jb
from benchmarks.measure import interleaved, print_table, stepper
from jaxopt_book.harness.tasks.transformer import Transformer

BATCH, CONTEXT, VALIDATION_BATCHES = 32, 64, 40
MOST_TRIALS = 5
OURS = ("soap", "kl_shampoo")


def muon(rate, **settings):
    """As its authors advise: hidden layers as matrices, and Adam for embeddings and logits."""

    def axes(path, leaf):
        name = jax.tree_util.keystr(path)
        if "kernel" not in name or "logits" in name:
            return None
        split = leaf.ndim - 1 if "'out'" in name else 1
        return optax.contrib.MuonDimensionNumbers(
            tuple(range(split)), tuple(range(split, leaf.ndim))
        )

    by_leaf = functools.partial(jax.tree.map_with_path, axes)
    return optax.contrib.muon(
        rate, consistent_rms=0.2, muon_weight_dimension_numbers=by_leaf, **settings
    )


# Each with the rate at which its search starts at width 128.
OPTIMIZERS = {
    "adamw": (optax.adamw, 4e-3),
    "muon": (muon, 8e-3),
    "soap": (jb.soap, 6e-3),
    "kl_shampoo": (jb.kl_shampoo, 5e-3),
    "muon_0.8": (functools.partial(muon, beta=0.8, adam_b1=0.8, adam_b2=0.95), 8e-3),
}


class Experiment:
    """One model on one text, of which the last tenth is held out."""

    def __init__(self, text, width, layers):
        self.model = Transformer(width, layers)
        tokens = np.frombuffer(text, np.uint8).astype(np.int32)
        self.training, held_out = np.split(tokens, [len(tokens) * 9 // 10])
        rng = np.random.default_rng(0)
        self.validation = [self.batch(held_out, rng) for _ in range(VALIDATION_BATCHES)]
        self.init, self.evaluate = jax.jit(self.model.init), jax.jit(self.loss)
        self.step = jax.jit(self._step, static_argnums=1, donate_argnums=0)
        self.final_loss = functools.cache(self._final_loss)

    @staticmethod
    def batch(tokens, rng):
        starts = rng.integers(len(tokens) - CONTEXT, size=BATCH)
        return tokens[starts[:, None] + np.arange(CONTEXT + 1)]

    def loss(self, params, batch):
        logits = self.model.apply(params, batch[:, :-1])
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch[:, 1:]).mean()

    def start(self, name, seed):
        params = self.init(jax.random.key(seed), self.validation[0][:, :-1])
        return params, jax.jit(OPTIMIZERS[name][0](1.0).init)(params)

    def _step(self, state, name, rate, batch):
        params, opt_state = state
        grads = jax.grad(self.loss)(params, batch)
        updates, opt_state = OPTIMIZERS[name][0](rate).update(grads, opt_state, params)
        return optax.apply_updates(params, updates), opt_state

    def _final_loss(self, name, rate, steps, seed):
        state, rng = self.start(name, seed), np.random.default_rng(seed)
        for done in range(steps):
            factor = min((done + 1) / (0.05 * steps), (steps - done) / (0.95 * steps))
            state = self.step(
                state, name, np.float32(rate * factor), self.batch(self.training, rng)
            )
        loss = float(np.mean([self.evaluate(state[0], batch) for batch in self.validation]))
        print(f"{name}, rate {rate:.2g}, {steps} steps, seed {seed}: {loss:.4f}", flush=True)
        return loss if math.isfinite(loss) else math.inf

    def step_seconds(self, names):
        """Timed in turns of ten steps, which hold one refresh of every basis."""

        def ten_steps(name):
            step = stepper(
                self.step, self.start(name, 0), name, np.float32(1e-3), self.validation[0]
            )
            return lambda: [step() for _ in range(10)][-1]

        calls = {name: ten_steps(name) for name in names}
        interleaved(calls, rounds=1)  # Compilation, and the early refreshes.
        return {name: seconds / 10 for name, seconds in interleaved(calls, rounds=3).items()}


def tuned(loss_at, first):
    """The best rate and all that were tried. Rates double or halve until the best is enclosed."""
    rates = [first, 2 * first]
    while len(rates) < MOST_TRIALS and (best := min(rates, key=loss_at)) in (rates[0], rates[-1]):
        rates = [best / 2, *rates] if best == rates[0] else [*rates, 2 * best]
    best = min(rates, key=loss_at)
    if best in (rates[0], rates[-1]):
        raise RuntimeError(f"The best of the rates {rates} is at the edge.")
    return best, rates


def race(experiment, names, steps, seeds):
    seconds, searches = experiment.step_seconds(names), {}
    for name in names:
        first = OPTIMIZERS[name][1] * math.sqrt(128 / experiment.model.width)
        loss_at = functools.partial(experiment.final_loss, name)
        searches[name] = tuned(lambda rate, at=loss_at: at(rate, steps, 0), first)

    def row(name, steps_taken):
        rate, tried = searches[name]
        losses = [experiment.final_loss(name, rate, steps_taken, seed) for seed in range(seeds)]
        return {
            "optimizer": name,
            "rate": rate,
            "rates tried": len(tried),
            "steps": steps_taken,
            "ms a step": 1e3 * seconds[name],
            "time over AdamW's": steps_taken * seconds[name] / (steps * seconds["adamw"]),
            "mean loss": f"{np.mean(losses):.3f}",
            "by seed": ", ".join(f"{loss:.3f}" for loss in losses),
        }

    rows = {name: row(name, steps) for name in names}
    best = min(OURS, key=lambda name: float(rows[name]["mean loss"]))
    # The first is to match AdamW, and the second Muon, each within a share of its steps and time.
    shares = [
        min(0.5, 0.6 * seconds["adamw"] / seconds[best]),
        min(0.75, seconds["muon"] / seconds[best]),
    ]
    return [*rows.values(), *(row(best, int(share * steps)) for share in shares)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--low-momentum", action="store_true", help="also Muon with our decays")
    parser.add_argument("--cost-only", action="store_true", help="time the steps, and stop")
    options = parser.parse_args()
    experiment = Experiment(options.text.read_bytes(), options.width, options.layers)
    names = ["adamw", "muon", *["muon_0.8"] * options.low_momentum, *OURS]
    if options.cost_only:
        seconds = experiment.step_seconds(names)
        rows = [{"optimizer": name, "ms a step": 1e3 * seconds[name]} for name in names]
    else:
        rows = race(experiment, names, options.steps, options.seeds)
    print_table(f"{options.layers} layers of {options.width}, validation loss in nats a byte", rows)


if __name__ == "__main__":
    main()
