"""The command line."""

import argparse
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
from rich import box
from rich.console import Console
from rich.table import Column, Table

from jaxopt_book.core.names import BOOK_OPTIMIZERS, OPTIMIZERS
from jaxopt_book.harness import devices
from jaxopt_book.harness.comparison import compare
from jaxopt_book.harness.data.load import load_data
from jaxopt_book.harness.plan import EXTRA_TRIALS
from jaxopt_book.harness.report.page import FORMATS, write_report
from jaxopt_book.harness.report.summary import summary
from jaxopt_book.harness.schedules import SCHEDULES
from jaxopt_book.harness.store.results import Results, load_results
from jaxopt_book.harness.store.run_folder import RunsFolder
from jaxopt_book.harness.tasks.shipped import MODEL_SIZES


def _rates(text: str) -> float | dict[str, float]:
    try:
        if "=" not in text:
            return float(text)
        pairs = [pair.rsplit("=", 1) for pair in text.split(",")]
        return {name.strip(): float(rate) for name, rate in pairs}
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected 0.01 or adam=3e-4,sgd=0.1, got {text}"
        ) from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="jaxopt-book")
    commands = parser.add_subparsers(required=True, metavar="{compare,report}")
    for name, about, add_options, action in [
        ("compare", "Train one network with several optimizers.", _compare_options, _compare),
        ("report", "Draw the report of a stored run again.", _report_options, _report),
    ]:
        command = commands.add_parser(name, help=about, description=about)
        add_options(command.add_argument)
        command.set_defaults(action=action)
    return parser


def _report_options(add: Any) -> None:
    add("folder", type=Path, metavar="DIR", help="a run folder, finished or not")
    add("--format", choices=FORMATS, default="png", help="of the figures (default: png)")
    add("--out", type=Path, metavar="DIR", help="default: the run folder")


def _compare_options(add: Any) -> None:
    add(
        "--data",
        default="digits",
        help="digits (default), cifar10, fashion-mnist, or a path to images, an .npz or a .txt",
    )
    add(
        "--optimizers",
        default=",".join(BOOK_OPTIMIZERS),
        help=f"from {', '.join(OPTIMIZERS)} (default: the first eight), or any of optax's; "
        "settings follow colons, and values to search have slashes: adam:b1=0.8/0.9:lr=3e-4,muon",
    )
    add("--model", choices=MODEL_SIZES, help="dense methods need tiny (default: small)")
    add("--augment", action="store_true", help="flip and crop the training images")
    add("--predict", choices=("classes", "values"), help="what the targets of a table are")
    add("--tune", action="store_true", help="choose learning rates on a validation split")
    add("--trials", type=int, default=5, help="rates to try with --tune (default: %(default)s)")
    add(
        "--extra-trials",
        type=int,
        help=f"more, to enclose and refine the best (default: {EXTRA_TRIALS})",
    )
    add("--target-accuracy", type=float, metavar="FRACTION", help="report the time to reach it")
    add("--target-loss", type=float, metavar="LOSS", help="the same for a test loss")
    add("--train-size", type=int, metavar="N", help="a class-balanced sample, or bytes of a text")
    add("--test-size", type=int, metavar="N", help="the same for the test split")
    add("--image-size", type=int, metavar="PIXELS", help="resize image files to this square")
    add("--epochs", type=int, help="default: 20, or 600 steps for a text")
    add("--steps", type=int, help="the length of a run, in place of --epochs")
    add("--evaluate-every", type=int, metavar="STEPS", help="default: an epoch, or steps / 10")
    add("--batch-size", type=int, help="default: 64, or 32 for a text")
    add("--seeds", type=int, default=1, help="runs an optimizer (default: %(default)s)")
    add("--learning-rate", "--lr", type=_rates, help="0.01 for all, or adam=3e-4,sgd=0.1")
    add("--schedule", choices=SCHEDULES, help="default: linear, or warmup-linear for a text")
    add("--out", type=Path, metavar="DIR", help="default: a folder under runs/")
    add("--checkpoint-seconds", type=float, default=10.0, help="least time between (default: 10)")
    add(
        "--distributed",
        nargs="*",
        metavar="HOST:PORT COUNT INDEX",
        help="train over several processes; with no values, JAX reads the cluster's environment",
    )


def _print_table(results: Results) -> None:
    rows = summary(results)
    headers = [key for key in rows[0] if any(row[key] for row in rows)]
    table = Table(
        *(
            Column(
                textwrap.fill(key, 9, break_long_words=False),
                justify="left" if key in ("optimizer", "note") else "right",
            )
            for key in headers
        ),
        box=box.SIMPLE_HEAD,
        padding=0,
    )
    for row in rows:
        table.add_row(*(row[key] for key in headers))
    Console(markup=False, emoji=False, width=500).print(table)  # Wide, so no figure is cut short.


def _join_processes(values: list[str]) -> None:
    if not values:
        jax.distributed.initialize()
    elif len(values) == 3 and values[1].isdigit() and values[2].isdigit():
        jax.distributed.initialize(
            values[0], int(values[1]), int(values[2]), coordinator_bind_address=values[0]
        )
    else:
        raise ValueError(f"--distributed takes HOST:PORT COUNT INDEX or nothing, got {values}.")


def _announce(folder: Path) -> None:
    if devices.is_first_process() and (folder / "results.json").exists():
        print(f"Going on from what {folder} already holds.", flush=True)


def _compare(out: Path | None, distributed: list[str] | None, **options: Any) -> None:
    if distributed is not None:
        _join_processes(distributed)
    reading = ("data", "train_size", "test_size", "image_size", "predict")
    data = load_data(**{key: options.pop(key) for key in reading})
    if devices.is_first_process():
        print(data.describe(), flush=True)
    if out:
        _announce(out)
    results = compare(
        data=data, out=out or RunsFolder(Path("runs"), data.name, _announce), **options
    )
    if devices.is_first_process() and results.folder:
        _print_table(results)
        print(f"Report: {results.folder / 'report.html'}")


def _report(folder: Path, format: str, out: Path | None) -> None:
    if not (folder / "results.json").exists():
        raise FileNotFoundError(f"{folder} is not a run folder: it has no results.json.")
    results = load_results(folder)
    results.warn_about_missing_weights()
    files = write_report(results, out or folder, format)
    _print_table(results)
    print("Wrote", *files, sep="\n  ")


def main(arguments: Sequence[str] | None = None) -> None:
    options = vars(_parser().parse_args(arguments))
    action = options.pop("action")
    try:
        action(**options)
    except (ValueError, TypeError, OSError) as error:
        sys.exit(f"jaxopt-book: {error}")
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes.", file=sys.stderr)
        sys.exit(130)
