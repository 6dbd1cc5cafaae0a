"""The NIST StRD nonlinear regression problems, read from their .dat files."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jax.numpy import arctan, cos, exp, pi, polyval, sin


def _rational(b, x):
    top = len(b) // 2 + 1
    return polyval(b[:top][::-1], x) / (1 + x * polyval(b[top:][::-1], x))


def _enso(b, x):
    cycles = [(12, b[1], b[2]), b[3:6], b[6:9]]
    return b[0] + sum(c * cos(2 * pi * x / t) + s * sin(2 * pi * x / t) for t, c, s in cycles)


# A name without its final digit stands for a family with one model.
MODELS = {
    "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD": lambda b, x: b[0] * (1 - exp(-b[1] * x)),
    "Chwirut": lambda b, x: exp(-b[0] * x) / (b[1] + b[2] * x),
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "ENSO": _enso,
    "Eckerle4": lambda b, x: b[0] / b[1] * exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Gauss": lambda b, x: (
        b[0] * exp(-b[1] * x) + sum(b[i] * exp(-(((x - b[i + 1]) / b[i + 2]) ** 2)) for i in (2, 5))
    ),
    "Hahn1": _rational,
    "Kirby2": _rational,
    "Lanczos": lambda b, x: sum(b[i] * exp(-b[i + 1] * x) for i in (0, 2, 4)),
    "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda b, x: b[0] * exp(b[1] / (x + b[2])),
    "MGH17": lambda b, x: b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]),
    "Misra1a": lambda b, x: b[0] * (1 - exp(-b[1] * x)),
    "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda b, x: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda b, x: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda b, x: b[0] - b[1] * x[:, 0] * exp(-b[2] * x[:, 1]),
    "Rat42": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Rat43": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda b, x: b[0] - b[1] * x - arctan(b[2] / (x - b[3])) / pi,
    "Thurber": _rational,
}


class Regression(NamedTuple):
    residuals: Any
    starts: np.ndarray
    certified: np.ndarray
    certified_errors: np.ndarray
    curve: tuple  # The model, x and y.


def load(file: Path) -> Regression:
    lines = file.read_text().splitlines()
    table = np.loadtxt([line.split("=")[1] for line in lines[:60] if re.match(r"\s*b\d+ *=", line)])
    data = np.loadtxt(lines[60:])
    x, y = data[:, 1:].squeeze(), np.log(data[:, 0]) if file.stem == "Nelson" else data[:, 0]
    model = MODELS.get(file.stem) or MODELS[file.stem[:-1]]
    return Regression(
        lambda b: model(b, x) - y, table[:, :2].T, table[:, 2], table[:, 3], (model, x, y)
    )
