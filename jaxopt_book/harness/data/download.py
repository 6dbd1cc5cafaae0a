"""Fetch a named data set once, check it, and keep it in a cache."""

import os
from pathlib import Path
from typing import NamedTuple

import pooch

from jaxopt_book.harness.data.source import DataError


class Mirror(NamedTuple):
    url: str
    sha256: dict[str, str]


MIRRORS = {
    "cifar10": [
        Mirror(
            "https://huggingface.co/datasets/uoft-cs/cifar10/resolve/"
            "0b2714987fa478483af9968de7c934580d0bb9a2/plain_text/",
            {
                "train-00000-of-00001.parquet": "8428b53a88a11ac374111006708df51469e315a22ac6d66470afd9c78d2ae883",
                "test-00000-of-00001.parquet": "841389e6f2d64f28bf17310e430aebac20ec3ba611a3c5e231dc93c645ce84de",
            },
        ),
        Mirror(
            "https://www.cs.toronto.edu/~kriz/",
            {
                "cifar-10-binary.tar.gz": "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
            },
        ),
    ],
    "fashion-mnist": [
        Mirror(
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
            {
                "train-images-idx3-ubyte.gz": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
                "train-labels-idx1-ubyte.gz": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
                "t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
                "t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
            },
        )
    ],
}


def download(name: str) -> Path:
    """The folder that holds the data set's files, from the first mirror that works."""
    cache = Path(os.environ.get("JAXOPT_BOOK_CACHE") or pooch.os_cache("jaxopt-book")) / name
    folders = [(cache / f"mirror-{n}", mirror) for n, mirror in enumerate(MIRRORS[name], 1)]
    # A complete copy comes first, so that it needs no network.
    folders.sort(key=lambda pair: not all((pair[0] / file).exists() for file in pair[1].sha256))
    failures = []
    for folder, mirror in folders:
        fetcher = pooch.create(folder, mirror.url, registry=mirror.sha256, retry_if_failed=2)
        try:
            for file in mirror.sha256:
                fetcher.fetch(file, downloader=pooch.HTTPDownloader(progressbar=True, timeout=30))
        except OSError as error:
            answer = getattr(error, "response", None)
            cause = f"no answer ({type(error).__name__}); this machine may be offline"
            cause = cause if answer is None else f"HTTP {answer.status_code} {answer.reason}"
            failures.append(f"{mirror.url}{file}: {cause}")
        except ValueError:
            failures.append(f"{mirror.url}{file}: the checksum is wrong")
        else:
            return folder
    raise DataError(
        f"Could not download {name} into {cache}.\n  "
        + "\n  ".join(failures)
        + "\nIf you have the files, pass their folder or archive: --data PATH"
    )
