"""Time to the answer in float64: our best method against any peer's, and like against like."""

import argparse
import functools
import statistics

import jax

import jaxopt_book as jb
from benchmarks import cutest_problems, fit_problems
from benchmarks.measure import Target, print_table
from benchmarks.race import race
from benchmarks.solvers import KINDS, is_ours
from jaxopt_book.second_order.trust_region import EXACT_UP_TO

_MATRIX_FREE = ("newton_cg", "conjugate_gradient", "lbfgs")
_LIKE = ("newton", "newton_cg", "conjugate_gradient", "bfgs", "levenberg_marquardt")
_SMALL = ("ROSENBR", "BOX3", "OSBORNEB", "CHNROSNB", "LUKSAN21LS", "SPIN2LS")


def logistic():
    return {name: fit_problems.logistic(name) for name in ("breast_cancer", "wine", "digits")}


def least_squares():
    peaks = {f"{count} peaks": fit_problems.peaks(count) for count in (2, 6, 15)}
    return {"ringing": fit_problems.ringing(), **peaks}


def large_cutest():
    """Every sixth by name, so that nobody chose them."""
    return {name: cutest_problems.load(name) for name in cutest_problems.large_names()[::6]}


def small_cutest():
    return {name: cutest_problems.load(name) for name in _SMALL}


# The title of its target, if it has one; the problems; and the kinds of method that can compete.
GROUPS = {
    "logistic": ("Logistic regression", logistic, KINDS),
    "least-squares": ("Least squares, 10,000 residuals", least_squares, [*_LIKE[3:], "newton"]),
    "large": ("CUTEst, 1,000 to 10,000 variables", large_cutest, _MATRIX_FREE),
    "small": (None, small_cutest, _LIKE),
}


def entrants(fit, kinds):
    names = [
        name
        for kind in kinds
        if kind != "levenberg_marquardt" or isinstance(fit.objective, jb.LeastSquares)
        for name in KINDS[kind]
    ]
    if fit.start.size > EXACT_UP_TO and "trust_region" not in names:  # It is matrix-free there.
        names.append("trust_region")
    return [name for name in names if "PyTorch" not in name or hasattr(fit.objective, "in_torch")]


def duel(finishes, ours, peers):
    """The fastest of ours against the fastest of the peers, as a row."""
    row = {}
    for side, names in [("ours", ours), ("peer", peers)]:
        arrived = [name for name in names if name in finishes]
        row[side] = name = min(arrived, key=finishes.get, default="none arrived")
        if arrived:
            seconds, compile_seconds, megabytes, _ = finishes[name]
            row |= {
                f"{side}, ms": 1e3 * seconds,
                f"{side}, compile s": compile_seconds,
                f"{side}, MB": megabytes,
            }
    if "ours, ms" in row and "peer, ms" in row:
        row["speed-up"] = row["peer, ms"] / row["ours, ms"]
    return row


def summed_up(title, rows):
    print_table(title, rows)
    ratios = [row["speed-up"] for row in rows if "speed-up" in row]
    if not ratios:
        return []
    work = f"{title} ({len(ratios)} of {len(rows)} problems, lowest {min(ratios):.2f})"
    return [Target(work, statistics.geometric_mean(ratios), 2)]


def main(groups=tuple(GROUPS)):
    jax.config.update("jax_enable_x64", True)
    targets, like = [], {kind: [] for kind in _LIKE}
    for title, problems, kinds in map(GROUPS.get, groups):
        rows = []
        for problem, fit in problems().items():
            names = entrants(fit, kinds)
            against = functools.partial(duel, race(fit, names))
            ours, peers = filter(is_ours, names), [name for name in names if not is_ours(name)]
            rows.append({"problem": problem, "size": fit.start.size} | against(ours, peers))
            for kind in set(like) & set(names):
                like[kind].append(
                    {"problem": problem} | against([kind], set(KINDS[kind]) & set(peers))
                )
        if title:
            targets += summed_up(title, rows)
    for kind, rows in like.items():
        targets += summed_up(f"{kind}, like against like", rows) if rows else []
    return targets


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=GROUPS)
    print_table("Targets", [target._asdict() for target in main(parser.parse_args().groups)])
