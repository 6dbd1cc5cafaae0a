"""Pixels, features and labels keep their values, or the data is refused by name."""

import struct

import jax
import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

from jaxopt_book.harness import ImageTask, load_data
from jaxopt_book.harness.data.pixels import read_pixels

RANDOM = np.random.default_rng(0)
LEVELS = RANDOM.integers(200, size=(8, 6, 3))
FEATURES, NAMES = RANDOM.normal(size=(160, 3)), ["cat", "dog"] * 80


@pytest.mark.parametrize(
    ("offset", "scale", "dtype"),
    [(0, 1e-6, "f4"), (0, 1e-6, "f8"), (21, 1e-4, "f4"), (21, 1e-4, "f8"), (1e9, 1, "f8")],
)
def test_float_images_are_standardized_with_their_values(offset, scale, dtype):
    images = (offset + scale * RANDOM.uniform(size=(10, 8, 8, 1))).astype(dtype)
    labels = np.arange(10) % 2
    arrays = {"x_train": images, "y_train": labels, "x_test": images, "y_test": labels}
    task = ImageTask(load_data(arrays), "tiny")
    expected = (images - images.mean(dtype=float)) / images.std(dtype=float)
    batch = task.batch(task.train, None)[0]
    np.testing.assert_allclose(batch, expected, atol=0.05)
    variables = task.init(jax.random.key(0), batch)
    logits = task.model.apply(variables, batch)
    np.testing.assert_allclose(task.predict(variables, images), logits, atol=1e-4)


def with_fourth_channel(colours, level):
    return np.dstack([colours, np.full((8, 6), level)])


@pytest.mark.parametrize(("dtype", "scale"), [("u1", 1), ("u2", 257)])
@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (with_fourth_channel(LEVELS, 0), {"extrasamples": ["unspecified"]}, LEVELS),
        (with_fourth_channel(LEVELS // 5, 51), {"extrasamples": ["assocalpha"]}, LEVELS // 5 + 204),
        (with_fourth_channel(LEVELS, 51), {"extrasamples": ["unassalpha"]}, LEVELS / 5 + 204),
        (LEVELS[..., 0], {"photometric": "miniswhite"}, 255 - LEVELS[..., :1]),
    ],
    ids=["unspecified channel", "premultiplied", "straight alpha", "WhiteIsZero"],
)
def test_a_tiff_shows_the_same_at_8_and_16_bits(tmp_path, stored, options, expected, dtype, scale):
    file = tmp_path / "image.tif"
    tifffile.imwrite(file, (stored * scale).astype(dtype), **{"photometric": "rgb"} | options)
    np.testing.assert_allclose(read_pixels(file, (6, 8)), expected, atol=0.51)


def test_a_float_rgb_tiff_keeps_its_values(tmp_path):
    tifffile.imwrite(tmp_path / "image.tif", np.float32(LEVELS / 999 - 0.1), photometric="rgb")
    found = read_pixels(tmp_path / "image.tif", (6, 8))
    np.testing.assert_allclose(found, LEVELS / 999 - 0.1, atol=1e-7)


def test_16_bit_netpbm_files_keep_their_levels_on_the_scale_of_png(tmp_path):
    (tmp_path / "dark.ppm").write_bytes(b"P6 6 8 65535\n" + LEVELS.astype(">u2").tobytes())
    np.testing.assert_allclose(257 * read_pixels(tmp_path / "dark.ppm", (6, 8)), LEVELS, atol=1e-3)
    grey = LEVELS[..., 0]
    (tmp_path / "grey.pgm").write_bytes(b"P5 6 8 65535\n" + (257 * grey).astype(">u2").tobytes())
    Image.fromarray(np.uint8(grey)).save(tmp_path / "grey.png")
    np.testing.assert_allclose(*(read_pixels(file, (6, 8)) for file in tmp_path.glob("grey.*")))


def test_the_padding_of_a_32_bit_bmp_is_no_alpha_channel(tmp_path):
    rows = np.uint8(with_fourth_channel(LEVELS[::-1, :, ::-1], 0)).tobytes()
    header = struct.pack("<2sI4xIIiiHH24x", b"BM", 54 + len(rows), 54, 40, 6, 8, 1, 32)
    (tmp_path / "image.bmp").write_bytes(header + rows)
    np.testing.assert_array_equal(read_pixels(tmp_path / "image.bmp", (6, 8)), LEVELS)


def test_colours_that_the_decoder_cannot_give_are_refused(tmp_path):
    Image.fromarray(np.uint8(LEVELS)).convert("LAB").save(tmp_path / "lab.tif")
    with pytest.raises(ValueError, match=r"colours of .*lab\.tif"):
        read_pixels(tmp_path / "lab.tif", (6, 8))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [*NAMES[1:], None]}, r"y\[159\] is None"),
        ({"y": pd.Series([np.nan, *NAMES[1:]])}, r"y\[0\] is nan"),
        ({"y": pd.Series([None, *NAMES[1:]], dtype="string")}, r"y\[0\] is <NA>"),
        ({"y": [*NAMES[1:], np.nan]}, "Label 159 is NaN"),
        ({"y": np.array([b"caf\xe9", b"tea"] * 80)}, "not UTF-8"),
        ({"x": np.ma.masked_greater(FEATURES, 2)}, "x has masked values"),
        ({"y": np.arange(160) % 80 + 1.0}, "ambiguous.* from 1 to 80.*--predict"),
        ({"y": np.arange(160) % 3 - 1.0}, "ambiguous.* from -1 to 1.*--predict"),
    ],
)
def test_missing_and_ambiguous_values_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        load_data({"x": FEATURES, "y": NAMES} | change)


def test_labels_may_be_utf_8_bytes():
    labels = np.array(["café".encode(), "thé".encode()] * 80)
    assert load_data({"x": FEATURES, "y": labels}).classes == ("café", "thé")


def test_a_frame_of_floats_and_booleans_is_loaded():
    frame = pd.get_dummies(pd.DataFrame({"size": FEATURES[:, 0], "kind": NAMES}))
    data = load_data({"x_train": frame, "y_train": NAMES, "x_test": frame, "y_test": NAMES})
    np.testing.assert_array_equal(data.train_features, frame.astype(float))
