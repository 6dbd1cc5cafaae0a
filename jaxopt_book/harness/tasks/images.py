"""Image classification."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxopt_book.harness.data.dataset import Dataset
from jaxopt_book.harness.data.sampling import hold_out
from jaxopt_book.harness.task import VALIDATION_FRACTION, Variables
from jaxopt_book.harness.tasks.augment import flip_and_crop
from jaxopt_book.harness.tasks.cnns import SmallCNN, StrongCNN, TinyCNN
from jaxopt_book.harness.tasks.shipped import ShippedTask

_MODELS = {"tiny": TinyCNN, "small": SmallCNN, "strong": StrongCNN}
_IMAGES_FOR_STATISTICS = 2000


class ImageTask(ShippedTask):
    """Classify images, whose pixels are standardized by channel.

    Args:
        data: Images from `load_data`.
        model: "tiny", "small", "strong", or a linen module from images to logits.
        augment: Flip and crop the training images at random.
    """

    def __init__(
        self, data: Dataset, model: nn.Module | str = "small", augment: bool = False
    ) -> None:
        classes = len(data.classes)
        models = {size: functools.partial(kind, classes) for size, kind in _MODELS.items()}
        is_float64 = data.train_images.dtype == np.float64
        self._range = (data.train_images.min(), data.train_images.max()) if is_float64 else None
        train, test = map(self._rescale_float64, (data.train_images, data.test_images))
        splits = (train, data.train_labels), (test, data.test_labels)
        super().__init__(data, model, models, classes, splits)
        self.augment = augment
        sample = train[:: -(-len(train) // _IMAGES_FOR_STATISTICS)]
        mean, deviation = (
            f(sample, axis=(0, 1, 2), dtype=float, keepdims=True) for f in (np.mean, np.std)
        )
        self._mean = mean.astype(np.float32)
        self._deviation = np.where(deviation > 0, deviation, 1).astype(np.float32)

    def batch(self, rows: Any, key: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        images, labels = rows
        if self.augment and key is not None:
            images = flip_and_crop(images, key)
        return self._standardized(images), labels

    def predict(self, variables: Variables, inputs: Any) -> jax.Array:
        """Logits for images in the layout and on the scale of the data set's."""
        return super().predict(variables, self._standardized(self._rescale_float64(inputs)))

    def validation_split(self) -> tuple[np.ndarray, np.ndarray]:
        return hold_out(self.data.train_labels, VALIDATION_FRACTION)

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"classes": list(self.data.classes), "augment": self.augment}

    def _rescale_float64(self, images: Any) -> Any:
        """Map the pixels of a float64 data set onto [0, 1], where float32 resolves them."""
        if self._range is None:
            return images
        low, high = self._range
        return ((np.asarray(images, float) - low) / (high - low or 1)).astype(np.float32)

    def _standardized(self, images: Any) -> jax.Array:
        return (jnp.asarray(images, jnp.float32) - self._mean) / self._deviation
