"""Races on CIFAR-10 through the harness. Pass the folder or archive that holds the images."""

import argparse
import functools
import math

from benchmarks.measure import print_table, timed
from jaxopt_book.harness import compare, load_data, summary
from jaxopt_book.harness.report.summary import Target


def soap(path, race):
    """Time to Adam's best test accuracy, each optimizer tuned from three rates."""
    field = {"adam": "adam:lr=3e-3", "soap": "soap", "kl_shampoo": "kl_shampoo", "muon": "muon"}
    results = race(
        field, load_data(path, train_size=10_000, test_size=5_000), epochs=10, tune=True, trials=3
    )
    costs, rows = results.seconds_an_evaluation, []
    for seed, adam in enumerate(results.by_optimizer()["adam"]):
        best = Target("accuracy", max(record.test_accuracy for record in adam.records), True)
        reached = {
            name: best.first_reached(runs[seed]) for name, runs in results.by_optimizer().items()
        }
        rows += [
            {
                "optimizer": name,
                "seed": seed,
                "epochs": end.epoch if end else math.inf,
                "seconds": results.seconds(name, end) if end else math.inf,
                "cost of a step": costs[name] / costs["adam"],
            }
            for name, end in reached.items()
        ]
    print_table("Training to Adam's best test accuracy", rows)
    totals = {name: sum(r["seconds"] for r in rows if r["optimizer"] == name) for name in field}
    for name, seconds in totals.items():
        print(f"\n{name} needs {seconds / totals['adam']:.2f} of Adam's time")
    return results


def hessian_free(path, race):
    """Three epochs on 5,000 images, each optimizer tuned over three rates."""
    data = load_data(path, train_size=5_000, test_size=5_000)
    field = {"adam": "adam:lr=3e-3", "hessian_free": "hessian_free"}
    results = race(field, data, epochs=3, tune=True, trials=3, extra_trials=0)
    print_table("The trials", [vars(trial) for trial in results.trials])
    return results


def strong(path, race):
    """The stronger model on all of CIFAR-10."""
    return race(
        ["soap:lr=5e-3:weight_decay=0.1"], load_data(path), model="strong", augment=True, epochs=10
    )


def main():
    races = {race.__name__: race for race in (soap, hessian_free, strong)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("race", choices=races)
    parser.add_argument("path")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out")
    options = parser.parse_args()
    race = functools.partial(compare, seeds=options.seeds, out=options.out)
    seconds, results = timed(lambda: races[options.race](options.path, race))
    print_table(f"{options.race}: {seconds / 60:.1f} minutes in all", summary(results))


if __name__ == "__main__":
    main()
