"""`SmallCNN` as users of Flax and of PyTorch would write and train it."""

import flax.linen as nn
import jax
import numpy as np
import optax


class StockCNN(nn.Module):
    """It has the same parameter names."""

    classes: int = 10

    @nn.compact
    def __call__(self, x):
        for features in (32, 64):
            x = nn.relu(nn.Conv(features, (3, 3), padding="VALID")(x))
            x = nn.max_pool(x, (2, 2), (2, 2))
        x = nn.relu(nn.Conv(64, (3, 3), padding="VALID")(x))
        x = nn.relu(nn.Dense(64)(x.reshape(len(x), -1)))
        return nn.Dense(self.classes)(x)


def random_images(count, shape=(32, 32, 3)):
    """Pixels and labels. Time does not depend on what they show."""
    pixels = np.random.default_rng(0).integers(256, size=(count, *shape), dtype=np.uint8)
    return pixels, np.arange(count) % 10


def loss_of(model, params, images, labels):
    logits = model.apply(params, images)
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def flax_step(tx):
    def step(state, images, labels):
        params, opt_state = state
        grads = jax.grad(loss_of, 1)(StockCNN(), params, images, labels)
        updates, opt_state = tx.update(grads, opt_state)
        return optax.apply_updates(params, updates), opt_state

    return step


def torch_step(images, labels):
    """Channels last, with fused Adam."""
    import torch
    from torch import nn

    side = ((images.shape[1] - 2) // 2 - 2) // 2 - 2
    model = nn.Sequential(
        *(nn.Conv2d(images.shape[-1], 32, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(64 * side**2, 64), nn.ReLU(), nn.Linear(64, 10)),
    ).to(memory_format=torch.channels_last)
    adam = torch.optim.Adam(model.parameters(), fused=True)
    images = torch.tensor(np.array(images)).permute(0, 3, 1, 2)
    labels = torch.tensor(np.array(labels)).long()

    def step():
        adam.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        adam.step()

    return step
