import dataclasses
import itertools
import math
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from jaxopt_book.harness import Trial, cli, load_data, load_results, summary, timing, tuning
from jaxopt_book.harness.contenders import contenders
from jaxopt_book.harness.report.figures import figures
from jaxopt_book.harness.report.summary import significant
from tests.harness.test_race import race

STORED = Path(__file__).parent / "stored"
BUDGET = {"trials": 3, "extra_trials": 3, "score": "loss", "higher_is_better": False}


def searched(name, loss_at):
    (contender,), trials = contenders([name], None, "linear"), []
    while job := tuning.next_trial(contender, trials, BUDGET):
        loss = loss_at(job[0], **job[1])
        trials.append(Trial(name, job[0], {"loss": loss}, math.isnan(loss), job[1]))
    return trials


@pytest.mark.parametrize(
    ("ideal", "after_the_grid", "edge"),
    [
        (1.6, [1.78], ""),
        (0.7, [0.562], ""),
        (8, [10, 31.6, 5.62], ""),
        (30, [10, 31.6, 100], ""),
        (0.3, [0.1, 0.178], ""),
        (1e-9, [0.1, 0.0316, 0.01], "lowest"),
        (1e9, [10, 31.6, 100], "highest"),
    ],
)
def test_a_search_goes_on_to_enclose_and_refine_the_best_rate_within_its_budget(
    ideal, after_the_grid, edge
):
    trials = searched("sgd:lr=1", lambda rate: abs(math.log(rate / ideal)))
    assert [trial.learning_rate for trial in trials] == [0.316, 1, 3.16, *after_the_grid]
    assert tuning.edge(trials, BUDGET) == edge


def test_a_search_in_which_all_diverge_goes_down():
    trials = searched("sgd:lr=1", lambda rate: math.nan if rate > 0.2 else 1 / rate)
    assert [trial.learning_rate for trial in trials[3:]] == [0.1, 0.0316, 0.0562]
    assert tuning.best(trials, BUDGET).learning_rate == 0.1
    assert tuning.edge(trials, BUDGET) == ""


def test_each_choice_of_other_settings_gets_its_own_rate():
    def loss_at(rate, momentum):
        return abs(math.log(rate / (1 - momentum))) - momentum

    chosen = tuning.best(searched("momentum:lr=1:momentum=0/0.9", loss_at), BUDGET)
    assert (chosen.learning_rate, chosen.choice) == (0.1, {"momentum": 0.9})


def test_the_chosen_settings_are_those_that_run_and_are_marked():
    data, search = load_data("digits", train_size=200), {"mine": {"weight_decay": [50.0, 0.0]}}
    results = race({"mine": "adamw:lr=1e-3"}, data, tune=True, trials=2, search=search)
    (run,) = results.runs
    assert run.learning_rate > 1e-3
    assert summary(results)[0]["chosen"] == "weight_decay=0.0"
    (direct,) = race([f"adamw:lr={run.learning_rate}:weight_decay=0"], data).runs
    assert run.records[-1].test_loss == pytest.approx(direct.records[-1].test_loss, rel=1e-5)
    (ring,) = figures(results)["sensitivity"].axes[0].collections
    assert ring.get_offsets()[0, 0] == run.learning_rate


def test_costs_survive_a_machine_that_drifts_and_stalls(monkeypatch):
    """The clock is simulated: it slows fivefold, and one turn in seven takes ten times as long."""
    turn = itertools.count()

    def turns(cost, *_):
        for now in turn:
            yield 10 * cost * (1 + min(now / 30, 4)) * (1 + 9 * (now % 7 == 3)), 10

    monkeypatch.setattr(timing, "_turns", turns)
    field = {"sgd": (1e-4, None), "adam": (1.2e-4, None), "soap": (3e-4, None)}
    costs = np.array([*timing.seconds_an_evaluation(field, 1000, 1.0).values()])
    np.testing.assert_allclose(costs / costs[0], [1, 1.2, 3], rtol=0.1)


def test_the_table_goes_by_the_turns_and_says_when_it_cannot():
    results = load_results(STORED / "format-1")
    results.runs.append(dataclasses.replace(results.runs[0], optimizer="adam"))
    results.seconds_an_evaluation = {"adam": 0.004}
    nesterov, adam = summary(results)
    assert (adam["train seconds"], adam["note"]) == ("0.0120", "")
    assert (nesterov["train seconds"], nesterov["note"]) == (
        "0.0239",
        "timed apart from the others",
    )
    assert [significant(x) for x in (0, 2, 1234.5, 3e-7)] == ["0", "2.00", "1,234", "3e-07"]


@pytest.mark.parametrize(("other", "cell"), [(1.23401, "1.23"), (1.434, "1.33 ± 0.14")])
def test_the_spread_of_a_time_has_no_more_digits_than_its_mean(other, cell):
    results = load_results(STORED / "format-1")
    (run,) = results.runs
    results.runs = [
        dataclasses.replace(run, records=[dataclasses.replace(run.records[-1], seconds=seconds)])
        for seconds in (1.234, other)
    ]
    assert summary(results)[0]["train seconds"] == cell


@pytest.mark.parametrize("version", ["format-1", "format-2"])
def test_a_stored_run_is_drawn_again_and_left_as_it_is(version, tmp_path, capsys):
    folder = shutil.copytree(STORED / version, tmp_path / "run")
    cli.main(["report", str(folder), "--format", "pdf"])
    cli.main(["report", str(folder), "--format", "svg", "--out", str(tmp_path / "paper")])
    assert "nesterov" in capsys.readouterr().out
    assert (folder / "curves.pdf").read_bytes().startswith(b"%PDF")
    assert ElementTree.parse(tmp_path / "paper/final.svg").getroot().tag.endswith("svg")
    assert (folder / "results.json").read_bytes() == (
        STORED / version / "results.json"
    ).read_bytes()
    with pytest.raises(SystemExit, match="not a run folder"):
        cli.main(["report", str(tmp_path)])
    with pytest.raises(SystemExit, match="No run has finished"):
        cli.main(["report", str(STORED / "format-1-soap"), "--out", str(tmp_path)])
