"""Seconds to the first answer in a new process, in float32 and with default stopping."""

import json
import statistics
import subprocess
import sys

from benchmarks.first_solve import JAXOPT, OPTIMISTIX
from benchmarks.measure import Target, print_table

ROUNDS, DATA_SETS = 3, 100
# An answer counts if its loss is within this share of the lowest that any library found.
MARGIN = 1e-4


def in_new_process(*arguments):
    command = [sys.executable, "-m", "benchmarks.first_solve", json.dumps(arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def duel(method, problem, cases, rounds=ROUNDS):
    """The median seconds of each library that arrives, and the ratios to the best peer."""
    libraries = ["ours", "Optimistix", *["JAXopt"] * (method in JAXOPT)]
    runs = {library: [] for library in libraries}
    for _ in range(rounds):
        for library in libraries:
            runs[library].append(in_new_process(library, method, problem, cases))
    lowest = min(found[0]["loss"] for found in runs.values())
    runs = {k: v for k, v in runs.items() if v[0]["loss"] <= lowest + MARGIN * abs(lowest)}

    def medians(*parts):
        return {
            library: statistics.median(sum(map(run.get, parts)) for run in found)
            for library, found in runs.items()
        }

    def speed_up(seconds):
        peers = [value for library, value in seconds.items() if library != "ours"]
        return min(peers, default=float("nan")) / seconds["ours"]

    alone, whole = medians("solve"), medians("import", "solve")
    return alone | {"speed-up": speed_up(alone), "with the import": speed_up(whole)}


def first_calls():
    works = [("levenberg_marquardt", "line", [0]), ("levenberg_marquardt", "line", [0, 5000])]
    works += [(method, "counts", [0]) for method in list(OPTIMISTIX)[1:]]
    rows = [
        {"work": method + ", 5,000 points" * (len(case) > 1)} | duel(method, problem, [case])
        for method, problem, case in works
    ]
    print_table("Seconds from the first call to its answer", rows)
    return [Target(f"First call, {row['work']}", row["speed-up"], 1) for row in rows]


def fresh_closures():
    row = duel("levenberg_marquardt", "line", [[seed] for seed in range(DATA_SETS)], rounds=1)
    print_table(f"Seconds for {DATA_SETS} data sets, with a fresh closure each", [row])
    return [Target(f"{DATA_SETS} fresh closures", row["speed-up"], 10)]


def leaves():
    rows = []
    for loss, is_joined in [("joins its leaves", True), ("has terms for each leaf", False)]:
        for library in ("ours", "gradient alone"):
            few, many = (
                in_new_process(library, "lbfgs", "leaves", [[count, is_joined]])["solve"]
                for count in (10, 300)
            )
            rows.append({"the loss": loss, "work": library, "10": few, "300": many})
    print_table("Seconds to the first answer of lbfgs, by the number of leaves", rows)
    return [
        Target(f"10 leaves against 300, if the loss {r['the loss']}", r["10"] / r["300"], 1 / 3)
        for r in rows[::2]
    ]


def main():
    return first_calls() + fresh_closures() + leaves()


if __name__ == "__main__":
    print_table("Targets", [target._asdict() for target in main()])
