"""How many NIST regression cases each method solves to six digits in every parameter."""

import argparse
from pathlib import Path

import jax
import numpy as np

import jaxopt_book as jb
from benchmarks import nist_problems
from benchmarks.measure import print_table
from benchmarks.solvers import SOLVERS

# The solver, its tolerance, and its limit on steps. None is the default tolerance.
METHODS = [
    ("levenberg_marquardt", None, 1000),
    *((f"SciPy {m}", tolerance, 10_000) for tolerance in (None, 1e-15) for m in ("lm", "trf")),
    ("Optimistix LM", 1e-14, 2000),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds NIST's .dat files")
    parser.add_argument("--ours", action="store_true", help="leave out the peers")
    options = parser.parse_args()
    files = sorted(options.folder.glob("*.dat"))
    jax.config.update("jax_enable_x64", True)
    failed = {method: [] for method in (METHODS[:1] if options.ours else METHODS)}
    digits = {}
    for file in files:
        residuals, starts, certified, errors, curve = nist_problems.load(file)
        found = jb.curve_fit(*curve, starts[1]).stderr
        digits[file.stem] = -np.log10(abs(found / errors - 1).max())
        objective = jb.LeastSquares(lambda b, _, residuals=residuals: residuals(b))
        for (name, tolerance, max_steps), cases in failed.items():
            solve = SOLVERS[name](objective, max_steps)
            for number, start in enumerate(starts, 1):
                if not np.allclose(solve(start, None, tolerance), certified, rtol=1e-6, atol=0):
                    cases.append(f"{file.stem}/{number}")
    rows = [
        {
            "method": name,
            "tolerance": tolerance or "default",
            "solved": 2 * len(files) - len(cases),
            "failed": " ".join(cases),
        }
        for (name, tolerance, _), cases in failed.items()
    ]
    print_table(f"{2 * len(files)} NIST cases", rows)
    fewest = sorted(digits.items(), key=lambda pair: pair[1])[:3]
    print_table("The fewest digits of a certified standard deviation, by curve_fit", [dict(fewest)])


if __name__ == "__main__":
    main()
