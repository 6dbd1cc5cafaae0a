import dataclasses
import json
import multiprocessing
import os
import random
import shutil
import signal
from pathlib import Path

import chex
import filelock
import optax
import pytest

from jaxopt_book.harness import cli, compare, load_data, load_results, summary
from jaxopt_book.harness.store.checkpoints import Checkpoints
from jaxopt_book.harness.training import Training
from tests.harness import interrupted

STORED = Path(__file__).parent / "stored"


def numbers(results):
    return [row | {"seconds": 0} for row in results.history()], results.trials


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    context, cache = multiprocessing.get_context("forkserver"), tmp_path_factory.mktemp("cache")
    context.set_forkserver_preload([interrupted.__name__])

    def launch(folder, stop_after=200, stop_with=signal.SIGKILL, **options):
        began, sender = context.Pipe(duplex=False)
        process = context.Process(
            target=interrupted.race, args=(folder, cache, sender), kwargs=options
        )
        process.start()
        sender.close()
        began.recv()
        process.join(stop_after)
        if process.is_alive():
            os.kill(process.pid, stop_with)
            process.join(30)
            process.kill()
            process.join()
        return process.exitcode

    return launch


@pytest.mark.slow
def test_nothing_is_lost_to_kills_interrupts_or_a_full_disk(launch, tmp_path):
    """Each folder holds a finished race, which the command extends by an optimizer and a seed."""

    def begun(name):
        return shutil.copytree(tmp_path / "begun", tmp_path / name)

    assert launch(tmp_path / "begun", more=["--optimizers", "sgd", "--seeds", "1"]) == 0
    assert launch(begun("whole")) == 0
    expected, moments = numbers(load_results(tmp_path / "whole")), random.Random(0)
    stops, folders, mid_run = [signal.SIGINT] * 2 + [signal.SIGKILL] * 20, [begun("0")], 0
    for largest_file in (300, 2000, 20_000):
        assert launch(tmp_path / "full", largest_file=largest_file) == 1
    assert launch(tmp_path / "full") == 0
    while stops:
        folder = folders[-1]
        done = load_results(folder).runs
        code = launch(folder, moments.uniform(0, 2), stops[0])
        assert load_results(folder).runs[: len(done)] == done  # Timings too: nothing reran.
        if code == 0:
            folders.append(begun(str(len(folders))))
        else:
            # Ctrl-C can land inside a library, which then chooses the exit status.
            assert stops.pop(0) == signal.SIGINT or code == -signal.SIGKILL
            mid_run += any(folder.glob("checkpoints/*/[0-9]*"))
    assert launch(folders[-1]) == 0
    assert mid_run
    for folder in [*folders, tmp_path / "full"]:
        assert numbers(load_results(folder)) == expected
        assert (folder / "history.csv").read_bytes().decode() == load_results(folder).to_csv()
        assert {f.name for f in folder.rglob("*")} == {
            f.name for f in (tmp_path / "whole").rglob("*")
        }
        for weights in (tmp_path / "whole/weights").iterdir():
            assert (folder / "weights" / weights.name).read_bytes() == weights.read_bytes()


def small_race(out, optimizers=("nesterov", "adam"), data=None, **options):
    data = data or load_data("digits", train_size=50, test_size=20)
    return compare(
        optimizers, data, **{"model": "tiny", "epochs": 3, "out": out, "progress": False} | options
    )


@pytest.fixture
def resumed_at(monkeypatch):
    """The step from which each job that trains goes on."""
    steps, resume = [], Checkpoints.resume

    def spy(*arguments):
        steps.append(int((progress := resume(*arguments)).state.step))
        return progress

    monkeypatch.setattr(Checkpoints, "resume", spy)
    return steps


def test_an_interrupted_run_of_soap_from_before_its_state_changed_finishes(tmp_path, resumed_at):
    """Release 0.2.0 was stopped after two of its three epochs."""
    folder = shutil.copytree(STORED / "format-1-soap", tmp_path / "run")
    results = small_race(folder, ["soap:max_dim=16:lr=0.02"])
    (run,) = results.runs
    assert resumed_at == [2]
    assert "defaults of release 0.2.0" in summary(results)[0]["note"]
    first, second, third = (epoch.train_loss for epoch in run.epochs)
    assert first > second > third


def test_stored_run_of_format_1_opens_and_resumes(tmp_path, resumed_at):
    """It was stopped after Nesterov's run and two of Adam's three epochs."""
    folder = shutil.copytree(STORED / "format-1", tmp_path / "run")
    before = load_results(folder)
    assert before.to_csv() == (folder / "history.csv").read_bytes().decode()
    after = small_race(folder)
    assert (resumed_at, after.runs[:1]) == ([2], before.runs)
    losses = [
        [epoch.train_loss for epoch in one.runs[1].epochs] for one in (after, small_race(None))
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def test_format_1_is_extended_and_its_checkpoint_waits_for_its_own_job(tmp_path, resumed_at):
    folder = shutil.copytree(STORED / "format-1", tmp_path / "run")
    (before,) = load_results(folder).runs
    small_race(folder, ["nesterov"], seeds=2)
    results = small_race(folder, ["sgd", "adam", "nesterov"])
    assert resumed_at == [0, 0, 2]
    assert (results.runs[0], load_results(folder)) == (before, results)
    assert not (folder / "checkpoints").exists()
    assert "has 1 of 2 seeds" in summary(results)[-1]["note"]
    with pytest.raises(FileNotFoundError, match="saved no weights"):
        results.weights("nesterov", 0)


def test_format_1_finishes_a_trial_of_muon_as_it_began(tmp_path, resumed_at):
    """Release 0.2.0 was stopped in the second trial. The losses are those that it goes on to."""
    folder = shutil.copytree(STORED / "format-1-tuning", tmp_path / "run")
    field = {"mine": optax.sgd(0.1), "optax.contrib.muon": "optax.contrib.muon"}
    with pytest.warns(UserWarning, match="earlier release"):
        results = small_race(folder, field, tune=True, trials=2)
    assert resumed_at == [2, 0]
    assert [trial.loss for trial in results.trials] == pytest.approx([2.5593, 2.4112], rel=1e-3)
    assert results.runs[1].records[-1].train_loss == pytest.approx(2.2711, rel=1e-3)
    with pytest.raises(FileExistsError, match=r"mine\.program_checksum"):
        small_race(folder, field | {"mine": optax.sgd(0.2)}, tune=True, trials=2)


def test_stored_run_of_format_2_opens_and_resumes(tmp_path, resumed_at):
    """It was stopped after Nesterov's trials and run, and four steps of Adam's first trial."""
    folder = shutil.copytree(STORED / "format-2", tmp_path / "run")
    options = {"epochs": None, "steps": 6, "evaluate_every": 2, "batch_size": 20}
    options |= {"tune": True, "trials": 1, "extra_trials": 0}
    field, before = ["nesterov:momentum=0.5/0.9", "adam"], load_results(folder)
    assert before.to_json() == (folder / "results.json").read_text()
    after = small_race(folder, field, **options)
    assert (resumed_at, after.runs[:1], after.trials[:2]) == ([4, 0], before.runs, before.trials)
    anew = small_race(None, field, **options)
    assert after.trials[2].loss == pytest.approx(anew.trials[2].loss, rel=1e-4)
    chex.assert_trees_all_close(after.weights(field[0]), anew.weights(field[0]), atol=1e-4)


def test_the_same_command_with_more_runs_only_what_is_missing(tmp_path, monkeypatch, resumed_at):
    monkeypatch.chdir(tmp_path)
    command = ["compare", "--model", "tiny", "--train-size", "50", "--epochs", "1", "--optimizers"]
    cli.main([*command, "adam"])
    (folder,) = tmp_path.glob("runs/*")
    first = load_results(folder).runs
    cli.main([*command, "sgd,adam", "--seeds", "2"])
    grown = load_results(folder)
    assert (len(resumed_at), len(grown.runs), grown.runs[:1]) == (4, 4, first)
    assert "sgd" in (folder / "report.html").read_text()
    assert set(grown.seconds_an_evaluation) == {"adam", "sgd"}
    cli.main([*command, "sgd"])
    assert (len(resumed_at), load_results(folder)) == (4, grown)
    cli.main([*command, "adam", "--lr", "0.1"])
    assert len(list(tmp_path.glob("runs/*"))) == 2


def test_a_run_that_is_stopped_within_an_epoch_ends_as_if_it_were_not(tmp_path, resumed_at):
    def stop(row):
        if row["step"] == 6:
            raise KeyboardInterrupt

    options = {"epochs": None, "steps": 9, "evaluate_every": 2, "batch_size": 20, "augment": True}
    with pytest.raises(KeyboardInterrupt):
        small_race(tmp_path, ["adam"], **options, checkpoint_seconds=0, callback=stop)
    resumed, whole = (small_race(out, ["adam"], **options) for out in (tmp_path, None))
    assert resumed_at == [0, 4, 0]
    assert numbers(resumed) == numbers(whole)
    assert resumed.runs[0].batch_losses == whole.runs[0].batch_losses


def test_other_settings_data_or_objects_are_refused(tmp_path, monkeypatch):
    small_race(tmp_path, {"mine": optax.sgd(0.1)}, epochs=1)
    monkeypatch.delattr(Training, "run")
    assert small_race(tmp_path, {"mine": optax.sgd(0.1)}, epochs=1) == load_results(tmp_path)
    data = load_data("digits", train_size=50, test_size=20)
    relabelled = dataclasses.replace(data, train_labels=data.train_labels[::-1])
    with pytest.raises(FileExistsError, match=r"(?s)data_checksum.*mine\.program_checksum"):
        small_race(tmp_path, {"mine": optax.sgd(0.2)}, relabelled, epochs=1)
    with (
        filelock.FileLock(tmp_path / ".lock"),
        pytest.raises(FileExistsError, match="Another race"),
    ):
        small_race(tmp_path, ["sgd"])


def test_full_disk_is_named_before_a_checkpoint_is_begun(tmp_path, monkeypatch):
    full = shutil.disk_usage(tmp_path)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    with pytest.raises(OSError, match="disk is full"):
        small_race(tmp_path, ["sgd"], checkpoint_seconds=0)
    assert not list(tmp_path.glob("checkpoints/*/*"))


def test_later_format_is_refused(tmp_path):
    (tmp_path / "results.json").write_text('{"format_version": 99}')
    with pytest.raises(ValueError, match="version 99"):
        load_results(tmp_path)


@pytest.mark.parametrize(
    "damage", [lambda text: text[:500], lambda text: text.replace('"runs"', '"x"')]
)
def test_damaged_results_are_named_and_left_alone(tmp_path, damage):
    file = shutil.copytree(STORED / "format-1", tmp_path / "run") / "results.json"
    file.write_text(damaged := damage(file.read_text()))
    with pytest.raises(ValueError, match=r"results\.json is damaged.*history\.csv"):
        small_race(file.parent)
    assert file.read_text() == damaged


def test_a_damaged_checkpoint_is_named_with_a_way_on_that_works(tmp_path):
    folder = shutil.copytree(STORED / "format-1", tmp_path / "run")
    before = load_results(folder).runs
    os.truncate(folder / "checkpoints/job-1/2/_METADATA", 20)
    with pytest.raises(ValueError, match=r"(?s)adam-seed-0.2: .*Delete that folder"):
        small_race(folder)
    shutil.rmtree(folder / "checkpoints/adam-seed-0/2")
    assert small_race(folder).runs[:1] == before


def test_a_run_directory_of_release_0_6_opens_and_finishes(tmp_path, resumed_at):
    """Adam had finished, and the others two of three epochs. The losses are that release's."""
    directory = shutil.copytree(STORED / "release-0.6.0", tmp_path / "run")
    before = load_results(directory)
    after = small_race(directory, ["adam", "kl_shampoo:max_dim=16", "lbfgs:memory_size=2"])
    assert (resumed_at, after.runs[:1]) == ([2, 2], before.runs)
    losses = [run.records[-1].train_loss for run in after.runs[1:]]
    assert losses == pytest.approx([2.49444, 1.89541], rel=1e-3)
    chex.assert_tree_all_finite(after.weights("adam"))


def test_own_optimizers_continue_after_an_upgrade_changes_their_programs(tmp_path):
    optimizers = {"mine": optax.sgd(0.1)}
    small_race(tmp_path, optimizers, epochs=1)
    stored = json.loads((tmp_path / "results.json").read_text())
    stored["versions"]["jax"] = "0.10.2"
    stored["settings"]["optimizers"]["mine"]["program_checksum"] = "from that version"
    (tmp_path / "results.json").write_text(json.dumps(stored))
    with pytest.warns(UserWarning, match="other library versions"):
        assert len(small_race(tmp_path, optimizers, epochs=1, seeds=2).runs) == 2
    with pytest.raises(FileExistsError, match=r"mine\.program_checksum"):
        small_race(tmp_path, {"mine": optax.sgd(0.2)}, epochs=1)


def test_deleted_files_of_a_finished_run_are_rebuilt_or_named(tmp_path, capfd):
    results = small_race(tmp_path, ["sgd"], epochs=1, progress=True)
    assert "step/s" not in capfd.readouterr().err  # It is no terminal.
    assert all(key.isascii() for key in summary(results)[0])
    history = (tmp_path / "history.csv").read_bytes()
    (tmp_path / "history.csv").unlink()
    shutil.rmtree(tmp_path / "weights")
    with pytest.warns(UserWarning, match=r"lacks the weights of sgd \(seed 0\)"):
        small_race(tmp_path, ["sgd"], epochs=1)
    assert (tmp_path / "history.csv").read_bytes() == history
