import functools
import gzip
import hashlib
import http.server
import io
import os
import pickle
import shutil
import tarfile
import threading
import time
import unicodedata
from pathlib import Path

import imagecodecs
import numpy as np
import pyarrow as pa
import pytest
import tifffile
from PIL import ExifTags, Image
from pyarrow import parquet

from jaxopt_book.harness import load_data
from jaxopt_book.harness.data import cifar, download, source

RNG = np.random.default_rng(0)
TRAIN, TEST = (RNG.integers(256, size=(n, 32, 32, 3), dtype=np.uint8) for n in (12, 6))
Y_TRAIN, Y_TEST = np.repeat([0, 1, 2], 4), np.repeat([0, 1, 2], 2)
ARRAYS = {"x_train": TRAIN, "y_train": Y_TRAIN, "x_test": TEST, "y_test": Y_TEST}


def assert_holds_the_examples(data, channels=slice(None)):
    np.testing.assert_array_equal(data.train_images, TRAIN[..., channels], strict=True)
    np.testing.assert_array_equal(data.test_images, TEST[..., channels], strict=True)
    np.testing.assert_array_equal(data.train_labels, Y_TRAIN)
    np.testing.assert_array_equal(data.test_labels, Y_TEST)


def write_classes(root, images, labels, names=("a", "b", "c")):
    for index, (image, label) in enumerate(zip(images, labels)):
        (root / names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / names[label] / f"{index:02}.png")


@pytest.fixture
def folders(tmp_path):
    write_classes(tmp_path / "set/train", TRAIN, Y_TRAIN)
    write_classes(tmp_path / "set/test", TEST, Y_TEST)
    return tmp_path / "set"


def write_cifar(root, kind):
    root.mkdir(parents=True, exist_ok=True)
    for name, images, labels in [("data_batch_1", TRAIN, Y_TRAIN), ("test_batch", TEST, Y_TEST)]:
        planes = images.transpose(0, 3, 1, 2).reshape(len(images), -1)
        if kind == "binary":
            np.c_[labels.astype(np.uint8), planes].tofile(root / f"{name}.bin")
        elif kind == "parquet":
            pngs = [io.BytesIO() for _ in images]
            for image, png in zip(images, pngs):
                Image.fromarray(image).save(png, "PNG")
            table = pa.table({"img": [{"bytes": png.getvalue()} for png in pngs], "label": labels})
            part = "test" if images is TEST else "train"
            parquet.write_table(table, root / f"{part}-00000-of-00001.parquet")
        else:
            batch = {"data": planes, "labels": labels.tolist()}
            (root / name).write_bytes(pickle.dumps(batch, protocol=kind))


def write_idx(root, suffix=""):
    names = ["train-images-idx3", "train-labels-idx1", "t10k-images-idx3", "t10k-labels-idx1"]
    for name, array in zip(names, [TRAIN[..., 0], Y_TRAIN, TEST[..., 0], Y_TEST]):
        raw = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        raw += array.astype(np.uint8).tobytes()
        (root / f"{name}-ubyte{suffix}").write_bytes(gzip.compress(raw) if suffix else raw)


def test_messy_folders_give_the_clean_result(tmp_path):
    names = ["a b", "café", "zèbre $1"]
    write_classes(tmp_path / "Train", TRAIN, Y_TRAIN, names)
    write_classes(tmp_path / "val", TEST, Y_TEST, [unicodedata.normalize("NFD", n) for n in names])
    first = tmp_path / "Train/a b"
    for litter in [".DS_Store", "Thumbs.db", "._00.png", "../.DS_Store", "../../README.txt"]:
        (first / litter).write_text("litter")
    (tmp_path / "Train/.ipynb_checkpoints").mkdir()
    (first / "00.png").rename(first / "00 é.PNG")
    Image.open(first / "01.png").convert("RGBA").save(first / "01.png")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.open(first / "02.png").rotate(90).save(first / "02.png", exif=exif)
    data = load_data(tmp_path)
    assert_holds_the_examples(data)
    assert data.classes == tuple(names)


@pytest.mark.parametrize(
    ("name", "image", "level"),
    [
        ("00.JPG", Image.new("L", (500, 20), 100), 100),
        ("00.jpeg", Image.new("CMYK", (9, 9), (0, 0, 0, 255)), 0),
        ("00.png", Image.fromarray(np.full((5, 5), 100 * 257, np.uint16)), 100),
        ("00.png", Image.new("RGBA", (32, 32), (9, 9, 9, 0)), 255),
        ("00.gif", Image.new("L", (32, 32), 51).convert("P"), 51),
    ],
)
def test_other_modes_and_sizes_join_the_commonest(folders, name, image, level):
    (folders / "train/a/00.png").unlink()
    image.save(folders / "train/a" / name)
    images = load_data(folders).train_images
    np.testing.assert_array_equal(images[0], np.full((32, 32, 3), level))


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set", "test_set"),
        ("train", "dev"),
        ("seg_train/seg_train", "other"),
        ("TrainData", "eval"),
    ],
)
def test_splits_are_told_by_the_shape_of_the_tree(tmp_path, train, test):
    write_classes(tmp_path / train, TRAIN, Y_TRAIN)
    write_classes(tmp_path / test, TEST, Y_TEST)
    assert_holds_the_examples(data := load_data(tmp_path))
    assert f"Test ({test}/): pixels from 0 to 255; a: 2, b: 2, c: 2" in data.describe()


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["validation", "test"], "test/, validation/ in .* unclear which is for training"),
        (["train", "east", "west"], "which of east/, west/ in .* is for testing"),
    ],
)
def test_splits_of_unclear_use_are_named(tmp_path, names, message):
    for name in names:
        write_classes(tmp_path / name, TEST, Y_TEST)
    with pytest.raises(ValueError, match=message):
        load_data(tmp_path)


def test_classes_may_have_folders_of_their_own(tmp_path):
    for name in ("freight_train", "test_tube"):
        write_classes(tmp_path / name, TRAIN, Y_TRAIN, [f"{name} {n}" for n in range(3)])
    assert load_data(tmp_path).classes == ("freight_train", "test_tube")


def test_classes_that_look_like_splits_are_taken_as_classes_inside_train(tmp_path):
    for name in ("cat", "dog"):
        write_classes(tmp_path / "train" / name, TRAIN, Y_TRAIN, ["dawn", "day", "night"])
    assert load_data(tmp_path).classes == ("cat", "dog")


def test_what_is_left_out_is_named(folders):
    (folders / "test").rename(folders / "val")
    write_classes(folders, TEST, 0 * Y_TEST, ["test"])
    with pytest.warns(UserWarning, match="Left out test/: .* testing on val/"):
        assert_holds_the_examples(load_data(folders))
    validation = {"x_val": TEST, "y_val": Y_TEST}
    assert_holds_the_examples(load_data({"x_train": TRAIN, "y_train": Y_TRAIN} | validation))
    with pytest.warns(UserWarning, match="Left out x_val, y_val"):
        assert_holds_the_examples(load_data(ARRAYS | validation))


def test_one_class_and_a_size_for_arrays_are_refused(tmp_path):
    write_classes(tmp_path, TRAIN, 0 * Y_TRAIN)
    with pytest.raises(ValueError, match="all of one class"):
        load_data(tmp_path)
    with pytest.raises(ValueError, match="--image-size resizes image files"):
        load_data(ARRAYS, image_size=16)


@pytest.mark.parametrize(
    ("suffix", "dtype", "low", "high"),
    [
        ("png", "u2", 0, 240),
        ("png", "u2", 0, 4096),
        ("tif", "i4", -900, 10**6),
        ("tif", "f4", -1, 9),
    ],
)
def test_deep_pixels_keep_all_their_levels(tmp_path, suffix, dtype, low, high):
    levels = np.random.default_rng(0).integers(low, high, (6, 8, 8)).astype(dtype)
    for split in ("train", "test"):
        for index, image in enumerate(levels):
            (folder := tmp_path / split / "abc"[index // 2]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / f"{index}.{suffix}")
    found = load_data(tmp_path).train_images[..., 0] * (257 if dtype == "u2" else 1)
    np.testing.assert_allclose(found, levels, rtol=1e-6)


def write_png(file, image):
    file.with_suffix(".png").write_bytes(imagecodecs.png_encode(image))


def write_turned_tiff(file, image):
    turned, orientation = np.rot90(image), (274, "H", 1, 6, True)
    tifffile.imwrite(file.with_suffix(".tif"), turned, photometric="rgb", extratags=[orientation])


def write_planar_tiff(file, image):
    planes = image.transpose(2, 0, 1)
    tifffile.imwrite(file.with_suffix(".tif"), planes, photometric="rgb", planarconfig="separate")


@pytest.mark.parametrize(
    ("write", "channels"),
    [
        (write_png, 2),
        (write_png, 3),
        (write_png, 4),
        (write_turned_tiff, 3),
        (write_planar_tiff, 3),
    ],
)
def test_16_bit_colour_keeps_all_its_levels(tmp_path, write, channels):
    levels = np.random.default_rng(0).integers(241, size=(6, 8, 5, channels), dtype="u2")
    if channels != 3:
        levels[..., -1] = 65535
    for split in ("train", "test"):
        for index, image in enumerate(levels):
            (folder := tmp_path / split / "abc"[index // 2]).mkdir(parents=True, exist_ok=True)
            write(folder / str(index), image)
    expected = levels[..., [0, 0, 0] if channels == 2 else [0, 1, 2]]
    np.testing.assert_allclose(257 * load_data(tmp_path).train_images, expected, atol=1e-3)


@pytest.mark.parametrize(("level", "ground"), [(255, 0), (0, 255)])
def test_shapes_on_transparency_stay_visible(tmp_path, level, ground):
    shapes = TRAIN[..., :1] > 127
    images = np.where(np.arange(4) < 3, level, 255 * shapes).astype(np.uint8)
    for split in ("train", "test"):
        write_classes(tmp_path / split, images, Y_TRAIN)
    np.testing.assert_array_equal(
        load_data(tmp_path).train_images[..., :1], np.where(shapes, level, ground)
    )


@pytest.mark.parametrize("suffix", ["tif", "jpg"])
def test_turned_images_come_upright_even_with_a_mistyped_tag(tmp_path, suffix):
    upright = np.broadcast_to(np.arange(0, 240, 10, dtype=np.uint8)[None, :, None], (8, 24, 3))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Make] = 6, "a camera"
    for file in (tmp_path / name / f"{n}.{suffix}" for name in "ab" for n in range(2)):
        file.parent.mkdir(exist_ok=True)
        Image.fromarray(np.rot90(upright)[..., 0].copy()).save(file, exif=exif)
        # In a JPEG, the text of the make is now said to be the resolution.
        file.write_bytes(file.read_bytes().replace(b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02"))
    np.testing.assert_allclose(load_data(tmp_path).train_images[0].astype(int), upright, atol=4)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((4, 16, 16), (16, 16, 4)),
        ((8, 8, 13), (8, 8, 13)),
        ((6, 20, 30), (20, 30, 6)),
        ((20, 30, 6), (20, 30, 6)),
    ],
)
def test_the_channels_are_the_odd_end_axis(shape, expected):
    arrays = {"x_train": np.zeros((12, *shape)), "y_train": Y_TRAIN}
    assert load_data(arrays).train_images.shape[1:] == expected


def test_photographs_are_shrunk_and_a_test_split_is_held_out(tmp_path):
    write_classes(tmp_path, np.zeros((12, 300, 400, 3), np.uint8), Y_TRAIN, ["bus", "car", "train"])
    data = load_data(tmp_path)
    assert (data.train_images.shape, data.test_labels.tolist()) == ((9, 48, 64, 3), [0, 1, 2])
    assert load_data(tmp_path, image_size=20).test_images.shape == (3, 20, 20, 3)


def test_large_images_keep_their_order_and_a_damaged_one_is_named(tmp_path):
    large = TRAIN.repeat(5, 1).repeat(5, 2)
    for split in ("train", "test"):
        write_classes(tmp_path / split, large, Y_TRAIN)
    np.testing.assert_array_equal(load_data(tmp_path, image_size=160).train_images, large)
    os.truncate(tmp_path / "train/b/05.png", 900)
    with pytest.raises(ValueError, match=r"05\.png"):
        load_data(tmp_path)


@pytest.mark.parametrize("packing", ["zip", "gztar", "xztar"])
def test_packed_folders(folders, tmp_path, packing):
    assert_holds_the_examples(
        load_data(shutil.make_archive(tmp_path / "x", packing, tmp_path, "set"))
    )


def test_archive_cannot_write_outside_its_folder(tmp_path):
    with tarfile.open(tmp_path / "x.tar", "w") as tar:
        tar.addfile(tarfile.TarInfo(str(tmp_path / "escaped")), io.BytesIO())
    with pytest.raises(ValueError, match="outside"):
        load_data(tmp_path / "x.tar")
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda root: os.truncate(root / "train/b/05.png", 900), r"05\.png"),
        (lambda root: (root / "test/b/bad.jpg").write_text("<html>"), r"bad\.jpg"),
        (lambda root: (root / "train/nothing").mkdir(), "nothing has no images"),
        (lambda root: (root / "test/c").rename(root / "test/stranger"), "lacks.*stranger"),
        (shutil.rmtree, "does not exist"),
    ],
)
def test_damaged_folders_are_named(folders, damage, message):
    damage(folders)
    with pytest.raises(ValueError, match=message):
        load_data(folders)


def test_unreadable_kinds_of_file_are_not_dropped_in_silence(folders):
    (folders / "train/a/photo.heic").touch()
    with pytest.warns(UserWarning, match=r"photo\.heic"):
        assert_holds_the_examples(load_data(folders))


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        (lambda x: x, lambda y: y[:, None]),
        (lambda x: x / 255, lambda y: y + 1.0),
        (lambda x: x.astype("f") / 255, lambda y: np.eye(3)[y]),
        (lambda x: x.astype(">i4"), lambda y: np.array(["a", "b", "c"])[y]),
        (lambda x: x.transpose(0, 3, 1, 2), lambda y: y.astype(np.uint8)),
        (np.asfortranarray, lambda y: y * 10),
    ],
)
def test_npz_as_users_save_it(tmp_path, images, labels):
    arrays = {key: (images if key[0] == "x" else labels)(value) for key, value in ARRAYS.items()}
    np.savez_compressed(tmp_path / "x.npz", **arrays)
    assert_holds_the_examples(load_data(tmp_path / "x.npz"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y_test": None}, "Missing y_test"),
        ({"y_train": Y_TRAIN[1:]}, "12 examples but 11 labels"),
        ({"y_train": Y_TRAIN.astype(object)}, "pickled"),
        ({"y_train": Y_TRAIN / 3}, "whole numbers"),
        ({"y_train": Y_TRAIN * 0}, "two classes"),
        ({"x_train": TRAIN[..., None]}, r"\(12, 32, 32, 3, 1\)"),
        ({"x_train": TRAIN.reshape(12, -1)}, "3072"),
        ({"x_train": np.zeros((12, 9, 5, 7))}, "unclear which axis"),
        ({"x_test": TEST[:, :20]}, "test images are"),
        ({"x_test": TEST * np.nan}, "NaN"),
        ({"x_test": RNG.random(TEST.shape)}, "one scale"),
    ],
)
def test_bad_npz_is_named(tmp_path, change, message):
    np.savez(tmp_path / "x.npz", **{k: v for k, v in (ARRAYS | change).items() if v is not None})
    with pytest.raises(ValueError, match=message):
        load_data(tmp_path / "x.npz")


@pytest.mark.parametrize("name", ["x.npz", "x.tar.gz", "data_batch_1.bin", "data_batch_1"])
def test_error_page_in_place_of_a_file_is_named(tmp_path, name):
    (tmp_path / name).write_text("<html>Service unavailable</html>")
    with pytest.raises(ValueError, match=name):
        load_data(tmp_path / name)


@pytest.mark.parametrize("kind", ["binary", "parquet", 2, 4, 5])
def test_cifar_packed_and_unpacked(tmp_path, kind):
    write_cifar(tmp_path / "in/cifar-10-batches", kind)
    for path in [tmp_path / "in", shutil.make_archive(tmp_path / "x", "gztar", tmp_path / "in")]:
        assert_holds_the_examples(data := load_data(path))
        assert data.classes == tuple(cifar.CLASSES[:3])


def test_pickle_runs_no_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "data_batch_1").write_bytes(pickle.dumps({"data": MakesFolder()}))
    with pytest.raises(ValueError, match="mkdir"):
        load_data(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx(tmp_path, suffix):
    write_idx(tmp_path, suffix)
    assert_holds_the_examples(load_data(tmp_path), channels=slice(1))
    os.truncate(tmp_path / f"t10k-images-idx3-ubyte{suffix}", 2000)
    with pytest.raises(ValueError, match="t10k-images"):
        load_data(tmp_path)


def test_real_fashion_mnist():
    path = Path("/usr/share/datasets/fashion-mnist")
    if not path.exists():
        pytest.skip("needs Debian's dataset-fashion-mnist package")
    data = load_data(path, train_size=500)
    assert data.test_images.shape == (10000, 28, 28, 1)
    assert np.bincount(data.train_labels).tolist() == [50] * 10


def test_sample_is_seeded_balanced_and_keeps_labels_with_images():
    labels = np.repeat([0, 1, 2], [100, 50, 4])
    arrays = {"x_train": np.arange(154, dtype=np.uint8).reshape(-1, 1, 1), "y_train": labels}
    data, again = (load_data(arrays, train_size=23) for _ in range(2))
    assert np.bincount(data.train_labels).tolist() == [10, 10, 3]
    assert data.train_images.ravel().tolist() == again.train_images.ravel().tolist()
    assert data.train_images[:10].max() > 30
    assert labels[data.train_images.ravel()].tolist() == data.train_labels.tolist()
    assert not set(data.train_images.ravel()) & set(data.test_images.ravel())
    with pytest.raises(ValueError, match="there are 123"):
        load_data(arrays, train_size=124)


def test_too_large_is_refused_and_the_way_out_works(folders, tmp_path, monkeypatch):
    np.savez(tmp_path / "x.npz", **ARRAYS)
    monkeypatch.setattr(source, "available_memory", lambda: 60_000)
    for path in (folders, tmp_path / "x.npz"):
        with pytest.raises(ValueError, match="--train-size"):
            load_data(path)
        assert len(load_data(path, train_size=6).train_images) == 6


def test_download_falls_back_checks_and_caches(tmp_path, monkeypatch):
    write_cifar(tmp_path / "served", "parquet")
    (tmp_path / "served/page").write_text("<html>")
    hashes = {
        f.name: hashlib.sha256(f.read_bytes()).hexdigest() for f in tmp_path.rglob("*.parquet")
    }
    refusals = [503]

    class Flaky(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if refusals and "parquet" in self.path:
                return self.send_error(refusals.pop())
            return super().do_GET()

    monkeypatch.setattr(time, "sleep", lambda _: None)
    handler = functools.partial(Flaky, directory=tmp_path / "served")
    monkeypatch.setenv("JAXOPT_BOOK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        mirrors = [download.Mirror(url, {"page": "0" * 64}), download.Mirror(url, hashes)]
        monkeypatch.setitem(download.MIRRORS, "cifar10", mirrors)
        assert_holds_the_examples(load_data("cifar10"))
        assert not refusals
        refusals += [403] * 3
        monkeypatch.setitem(download.MIRRORS, "fashion-mnist", mirrors[1:])
        with pytest.raises(ValueError, match="HTTP 403 Forbidden"):
            load_data("fashion-mnist")
        server.shutdown()
    assert not list((tmp_path / "cache").rglob("page"))
    assert_holds_the_examples(load_data("cifar10"))
    shutil.rmtree(tmp_path / "cache")
    with pytest.raises(ValueError, match=r"(?s)offline.*--data PATH"):
        load_data("cifar10")
