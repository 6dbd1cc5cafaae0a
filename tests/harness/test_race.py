import csv
import dataclasses
import functools
import json
import subprocess
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import log_softmax

import jaxopt_book as jb
from jaxopt_book.core.names import OPTIMIZERS
from jaxopt_book.harness import StrongCNN, cli, compare, load_data, load_results, summary
from jaxopt_book.harness.contenders import contenders
from jaxopt_book.harness.feed import batches
from jaxopt_book.harness.tasks.augment import flip_and_crop
from tests.test_properties import OPTIMIZERS as ALL_OPTIMIZERS


class Linear(nn.Module):
    classes: int = 10

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.classes)(x.reshape(len(x), -1))


class Stateful(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(use_running_average=not train, momentum=0.5)(5 + nn.Conv(4, (3, 3))(x))
        return Linear()(nn.Dropout(0.1, deterministic=not train)(x))


@pytest.fixture(scope="module")
def data():
    return load_data("digits", train_size=301)


def race(optimizers, data, **options):
    return compare(
        optimizers, data, **{"model": Linear(), "epochs": 2, "progress": False} | options
    )


def losses(run):
    return [epoch.train_loss for epoch in run.epochs]


def test_same_optimizer_gets_the_same_run_and_seeds_differ(data):
    results = race({"a": "sgd", "b": optax.sgd(0.1)}, data, seeds=2, schedule="constant")
    a0, a1, b0, b1 = map(losses, results.runs)
    assert a0 + a1 == pytest.approx(b0 + b1, rel=1e-5)
    assert a0 != pytest.approx(a1, rel=1e-3)


def test_batches_count_every_example_once():
    positions = batches(np.arange(10)[::-1], 4)
    assert positions.shape == (3, 4)
    assert np.bincount(positions[positions >= 0]).tolist() == [1] * 10


def test_scores_are_those_of_theta_on_every_example(data):
    (epoch,) = race({"n": jb.nesterov(0.5)}, data, epochs=1, batch_size=1000).runs[0].epochs
    train = data.train_images.reshape(301, -1).astype(float)
    x, x_test = (
        (z.reshape(-1, 64) - train.mean()) / train.std() for z in (train, data.test_images)
    )
    weights = np.asarray(Linear().init(jax.random.key(0), x)["params"]["Dense_0"]["kernel"])
    error = np.exp(log_softmax(x @ weights, 1)) - np.eye(10)[data.train_labels]
    logits = x_test @ (weights - 0.5 * x.T @ error / 301) - 0.5 * error.mean(0)
    loss = -log_softmax(logits, 1)[np.arange(len(logits)), data.test_labels].mean()
    assert epoch.test_loss == pytest.approx(loss, rel=1e-4)
    assert epoch.test_accuracy == pytest.approx((logits.argmax(1) == data.test_labels).mean())


def test_any_linen_model_and_any_optax_transformation(data):
    results = race(
        {"adam": optax.adam(0.03), "lbfgs": optax.lbfgs()}, data, model=Stateful(), epochs=4
    )
    assert results.runs[0].epochs[-1].test_accuracy > 0.85
    assert losses(results.runs[1])[-1] < np.log(10)


def test_sharpness_aware_minimization_races(data):
    def sam(**options):
        return optax.contrib.sam(optax.sgd(0.1), optax.sgd(0.01), **options)

    for run in race({"two steps": sam(), "one step": sam(opaque_mode=True)}, data).runs:
        first, last = losses(run)
        assert last < first


def test_divergence_is_reported_and_the_others_go_on(data, tmp_path):
    field = {"nan": optax.scale(np.nan), "huge": optax.scale(1e4), "adam": "adam"}
    results = race(field, data, out=tmp_path)
    assert [(run.diverged, len(run.epochs)) for run in results.runs] == [
        (True, 1),
        (True, 1),
        (False, 2),
    ]
    assert "diverged in epoch 1" in (tmp_path / "report.html").read_text()
    assert load_results(tmp_path).to_csv() == results.to_csv()


def test_names_stay_text(data, tmp_path):
    race({"=1+1<script>$^$": "sgd", "_b": "sgd"}, data, out=tmp_path, epochs=1)
    assert "=1+1&lt;script&gt;" in (tmp_path / "report.html").read_text()
    assert "\n'=1+1" in (tmp_path / "history.csv").read_text()


@pytest.mark.parametrize(
    ("optimizers", "options", "message"),
    [
        ("adamm", {}, "Unknown optimizer 'adamm'"),
        ("adam:beta=1", {}, "adam.*beta.*b1"),
        ("adam:b1=2", {}, "b1"),
        ("optax.linear_schedule", {}, "cannot run"),
        ("adam,newton", {"model": "small"}, "newton cannot run.*GB.*newton_cg"),
        ("adam,adam", {}, "once"),
        ("adam", {"epochs": 0}, "epochs"),
        ("adam", {"learning_rate": {"sgd": 1}}, "'sgd'"),
        ("adam", {"learning_rate": -1}, "learning_rate"),
        ("adam", {"model": Linear(3)}, "10 logits"),
        ("adam", {"steps": 5}, "epochs or steps"),
        ("adam:b1=0.8/0.9", {}, "needs --tune"),
        ("adam:b1=0.8/2", {"tune": True}, "b1"),
        ("adam:lr=0.1/0.2", {"tune": True}, "one learning rate"),
        ("adam", {"search": {"sgd": {}}}, "'sgd'"),
    ],
)
def test_bad_settings_are_named_and_leave_no_folder(data, tmp_path, optimizers, options, message):
    with pytest.raises(ValueError, match=message):
        race(optimizers, data, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_command_writes_a_run_and_never_overwrites_it(tmp_path, capsys):
    command = ["compare", "--optimizers", "adam", "--lr", "adam=3e-3", "--out", str(tmp_path)]
    cli.main([*command, "--epochs", "3"])
    assert "adam" in capsys.readouterr().out
    rows = list(csv.DictReader((tmp_path / "history.csv").read_text().splitlines()))
    assert ",".join(rows[0]) == (
        "optimizer,seed,learning_rate,epoch,train_loss,train_accuracy,test_loss,test_accuracy,seconds"
    )
    assert [(row["epoch"], row["learning_rate"]) for row in rows] == [(n, "0.003") for n in "123"]
    assert 0.85 < float(rows[-1]["test_accuracy"]) <= 1
    assert 0 < float(rows[0]["seconds"]) < float(rows[-1]["seconds"])
    stored = json.loads((tmp_path / "results.json").read_text())
    assert (stored["format_version"], stored["versions"]["jax"]) == (2, jax.__version__)
    assert "data:image/png;base64," in (tmp_path / "report.html").read_text()
    before = {file: file.read_bytes() for file in tmp_path.glob("*.*")}
    cli.main([*command, "--epochs", "3"])
    with pytest.raises(SystemExit, match=r"(?s)never overwritten.*epochs: 3 there, 1 now"):
        cli.main([*command, "--epochs", "1"])
    assert before == {file: file.read_bytes() for file in tmp_path.glob("*.*")}


def test_command_without_the_extra_says_what_to_install():
    code = "import sys; sys.modules['pooch'] = None; import jaxopt_book.__main__ as m; m.main()"
    stderr = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert 'pip install ".[harness]"' in stderr
    assert "Traceback" not in stderr


def test_every_optimizer_of_the_library_has_a_name():
    links = ("scale_by_", "wolfe_")
    assert set(OPTIMIZERS) == {name for name in ALL_OPTIMIZERS if not name.startswith(links)}


@pytest.mark.parametrize(
    "name",
    [
        *OPTIMIZERS[8:],
        "optax.adamw:lr=0.01:weight_decay=0.1",
        "optax.contrib.muon:schedule=warmup-cosine",
        "optax.rprop",
        "optax.sm3",
    ],
)
@pytest.mark.slow
def test_optimizers_by_name_lower_the_loss_of_the_tiny_cnn(name):
    data = load_data("digits", train_size=40, test_size=10)
    (run,) = race([name], data, model="tiny", epochs=4).runs
    assert losses(run)[-1] < losses(run)[0]
    uses_objective = name not in ("soap", "kl_shampoo") and not name.startswith("optax")
    assert (run.epochs[-1].evaluations > 4) == uses_objective


def test_a_partial_keeps_the_rate_of_its_optimizer_and_endless_runs_are_refused(data):
    field = {"named": "optax.sgd", "partial": functools.partial(optax.sgd, momentum=0.5)}
    assert [one.learning_rate for one in contenders(field, None, "linear")] == [0.1, 0.1]
    with pytest.raises(ValueError, match="10,000,000,000 epochs are more than"):
        race(["sgd"], data, epochs=10**10)


def test_settings_in_a_name_reach_the_optimizer(data):
    field = {"named": "adam:b1=0.5:lr=0.02:schedule=constant", "built": optax.adam(0.02, b1=0.5)}
    named, built = map(losses, race(field, data).runs)
    assert named == pytest.approx(built, rel=1e-4)


def test_a_search_sees_one_fixed_function(data):
    def update(grads, state, params, *, value, value_fn, **_):
        gap = jnp.abs(value_fn(params) - value) + optax.tree.norm(
            optax.tree.sub(jax.grad(value_fn)(params), grads)
        )
        return optax.tree.scale(jnp.where(gap < 1e-4, -0.1, jnp.nan), grads), state

    checker = optax.GradientTransformationExtraArgs(lambda _: (), update)
    (run,) = race({"checker": checker}, data, model=StrongCNN(10, (4, 8)), augment=True).runs
    assert losses(run)[1] < losses(run)[0]


def test_augmentation_flips_and_shifts():
    image = np.arange(32 * 32).reshape(1, 32, 32, 1)
    seen = np.asarray(flip_and_crop(jnp.tile(image, (500, 1, 1, 1)), jax.random.key(0)))
    padded = np.pad(image[0], [(2, 2), (2, 2), (0, 0)], "edge")
    crops = [padded[i : i + 32, j : j + 32] for i in range(5) for j in range(5)]
    expected = {crop[:, ::side].astype(seen.dtype).tobytes() for crop in crops for side in (1, -1)}
    assert {one.tobytes() for one in seen} == expected


def test_tuning_compiles_once_ignores_the_test_split_and_flags_the_edge(data, tmp_path):
    made = []

    def slow(learning_rate=1e-4):
        made.append(1)
        return jb.sgd(learning_rate)

    field = {"slow": slow, "sgd": "sgd:lr=0.3", "fixed": optax.sgd(0.1)}
    tuning = {"tune": True, "trials": 3, "extra_trials": 0}
    results = race(field, data, **tuning, seeds=2, target_accuracy=0.6, out=tmp_path)
    assert len(made) <= 3  # For shapes, the start and the step, and not for each of five jobs.
    assert [trial.learning_rate for trial in results.trials_of("slow")] == [3.16e-5, 1e-4, 3.16e-4]
    assert (len(results.trials_of("sgd")), len(results.trials_of("fixed"))) == (3, 0)
    assert [run.learning_rate for run in results.runs[:2]] == [3.16e-4] * 2
    slow_row, sgd_row, _ = summary(results)
    assert "highest" in slow_row["note"]
    assert "never" in slow_row.values()
    assert "±" in sgd_row["test accuracy"]
    assert (tmp_path / "report.html").read_text().count("<img") == 5
    assert load_results(tmp_path) == results
    scrambled = dataclasses.replace(data, test_labels=data.test_labels[::-1])
    assert (
        race(["sgd:lr=0.3"], scrambled, tune=True, trials=3).trials[0].loss
        == results.trials_of("sgd")[0].loss
    )
