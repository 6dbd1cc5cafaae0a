"""Every speed comparison, and then a table of the targets."""

import argparse
from concurrent.futures import ProcessPoolExecutor

from benchmarks.measure import print_table, run_part

PARTS = ["small_solves", "to_answer", "lbfgs_cost", "first_order", "cnn_step", "first_answer"]
PARTS += ["processes", "surroundings", "harness"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    # One after another, each in a new process, so that none inherits settings or memory.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        targets = [one for found in pool.map(run_part, parser.parse_args().parts) for one in found]
    rows = [
        {"work": work, "speed-up": ratio, "target": goal, "met": "yes" if ratio >= goal else "no"}
        for work, ratio, goal in targets
    ]
    print_table("Targets", rows)


if __name__ == "__main__":
    main()
