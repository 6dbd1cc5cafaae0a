"""The text and table tasks, and tasks of a user's own."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import log_softmax
from sklearn.datasets import load_diabetes, load_iris

from jaxopt_book.harness import TableTask, Task, TextTask, cli, compare, load_data, load_results

TEXT = "".join(f"{n} and {n} make {2 * n}, café.\n" for n in range(400))
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(120, 3))
Y = X @ [1.0, -2, 0.5] + 3 + 0.1 * RANDOM.normal(size=120)
SPLITS = (X[:100], Y[:100]), (X[100:], Y[100:])


def race(*arguments, **options):
    return compare(*arguments, progress=False, **options)


@pytest.fixture
def text(tmp_path):
    (tmp_path / "sums.txt").write_bytes(TEXT.encode())
    return tmp_path / "sums.txt"


class Bigrams(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        return nn.Dense(256)(nn.Embed(256, 4)(tokens))


def test_the_loss_of_a_text_is_that_of_each_next_byte_of_its_end(text):
    results = race(["adam:lr=0.05"], text, model=Bigrams(), steps=30)
    params = results.weights("adam:lr=0.05")["params"]
    logits = (
        params["Embed_0"]["embedding"] @ params["Dense_0"]["kernel"] + params["Dense_0"]["bias"]
    )
    end = np.frombuffer(TEXT.encode(), np.uint8)[-(len(TEXT.encode()) // 10) :]
    end = end[: (len(end) - 1) // 64 * 64 + 1]
    expected = -log_softmax(logits, 1)[end[:-1], end[1:]].mean()
    assert results.runs[0].records[-1].test_loss == pytest.approx(expected, rel=1e-4)
    assert expected < 0.7 * np.log(256)


def test_the_command_races_on_a_text(text, tmp_path, capsys):
    options = ["--model", "tiny", "--steps", "20", "--batch-size", "4", "--lr", "0.02"]
    cli.main(
        ["compare", "--data", str(text), "--optimizers", "muon", *options, "--out", str(tmp_path)]
    )
    assert "Training (the start): 24 different bytes; begins '0 and 0" in capsys.readouterr().out
    losses = load_results(tmp_path).series("test_loss")["muon"][0]
    assert len(losses) == 10
    assert losses[-1] < losses[0]
    assert "nats a byte" in (tmp_path / "report.html").read_text()


def test_a_text_as_windows_saves_it_is_the_same_text(text):
    clean = load_data(text)
    text.write_bytes(TEXT.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_data(text).train.tobytes() + clean.test.tobytes() == TEXT.encode()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.encode("utf-16"), "not UTF-8 at byte 0"),
        (TEXT.encode("cp1252"), "not UTF-8 at byte 19"),
        (("a" * 999).encode("utf-16-le"), "zero bytes"),
        (b"too short", "has 9"),
    ],
    ids=["utf-16", "cp1252", "no mark", "short"],
)
def test_a_bad_text_is_named(text, content, message):
    text.write_bytes(content)
    with pytest.raises(ValueError, match=message):
        load_data(text)


@pytest.mark.parametrize(
    ("targets", "classes"),
    [
        (np.arange(120) % 3, 3),
        (np.arange(120) % 4 + 1.0, 4),
        (np.sign(Y - 3), 2),
        (Y > 3, 2),
        (np.eye(3)[np.arange(120) % 3], 3),
        (np.array(["no", "yes"], object)[np.arange(120) % 2], 2),
        (Y, 0),
        (np.round(100 * Y), 0),
        (X, 0),
    ],
)
def test_targets_tell_classes_from_values(targets, classes):
    data = load_data({"X": X, "y": targets})
    assert len(data.classes) == classes
    assert len(data.train_targets) + len(data.test_targets) == 120


def test_targets_that_could_be_either_are_settled_by_the_user(tmp_path):
    np.savez(file := tmp_path / "rooms.npz", x_train=X, y_train=np.arange(120) % 3 * 2 + 3)
    with pytest.raises(ValueError, match="from 3 to 7, which could be classes or values"):
        load_data(file)
    assert load_data(file, predict="classes").classes == ("3", "5", "7")
    assert "values from 3 to 7" in load_data(file, predict="values", train_size=30).describe()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x_train": np.where(X > 2, np.nan, X)}, "training features are NaN"),
        ({"y_train": np.where(Y > 5, np.nan, Y)}, "training values are NaN"),
        ({"x_train": X.astype(str)}, "must be real numbers"),
        ({"x_test": X[:, :2]}, "3 features, but test rows 2"),
    ],
)
def test_a_bad_table_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        load_data({"x_train": X, "y_train": Y, "x_test": X, "y_test": Y} | change)


def test_a_linear_model_in_raw_units_ends_at_the_least_squares_line():
    x, y = load_diabetes(return_X_y=True, scaled=False)
    x[:, 0] += 1.7e9
    data = load_data({"x": x, "y": y})
    task = TableTask(data, nn.Dense(1))
    results = race(["newton"], task, epochs=4, batch_size=1000)
    mean = data.train_features.mean(0)
    slopes = np.linalg.lstsq(data.train_features - mean, data.train_targets, rcond=None)[0]
    expected = (data.test_features - mean) @ slopes + data.train_targets.mean()
    predicted = task.predict(results.weights("newton"), data.test_features)
    np.testing.assert_allclose(predicted, expected, atol=0.1)
    error = abs(expected - data.test_targets).mean()
    assert results.history()[-1]["test_absolute_error"] == pytest.approx(error, rel=1e-3)


def test_a_table_is_classified():
    x, y = load_iris(return_X_y=True)
    results = race(["adam"], {"x_train": x, "y_train": y}, epochs=40, evaluate_every=80)
    assert results.history()[-1]["test_accuracy"] > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hessian_free", "lbfgs", "newton_cg", "levenberg_marquardt"])
@pytest.mark.parametrize("kind", ["text", "classes", "values"])
def test_methods_that_use_the_objective_train_every_task(name, kind, text):
    if kind == "text":
        task = TextTask(load_data(text, train_size=130, test_size=65), Bigrams())
    else:
        task = TableTask(load_data({"x": X, "y": Y > 3 if kind == "classes" else Y}), "tiny")
    (losses,) = race([name], task, epochs=4, batch_size=100).series("train_loss")[name]
    assert losses[-1] < losses[0]


class Line(Task):
    score, higher_is_better = "near", True

    def loss(self, outputs, targets):
        return optax.huber_loss(outputs[:, 0], targets)

    def metrics(self, outputs, targets):
        return {"near": abs(outputs[:, 0] - targets) < 0.3}


def test_a_task_of_ones_own_is_tuned_reported_and_called_back(tmp_path):
    rows, task = [], Line(nn.Dense(1), *SPLITS)
    options = {"steps": 40, "tune": True, "trials": 1, "out": tmp_path}
    results = race(["sgd"], task, **options, callback=rows.append)
    assert rows == results.history()
    assert [row["step"] for row in rows] == list(range(4, 41, 4))
    assert rows[-1]["test_near"] > 0.8
    assert (tmp_path / "history.csv").read_text().splitlines()[0] == (
        "optimizer,seed,learning_rate,epoch,step,train_loss,train_near,test_loss,test_near,seconds"
    )
    weights = load_results(tmp_path).weights("sgd")["params"]
    np.testing.assert_allclose(weights["kernel"][:, 0], [1, -2, 0.5], atol=0.1)

    class Squared(Line):
        def loss(self, outputs, targets):
            return (outputs[:, 0] - targets) ** 2

    with pytest.raises(FileExistsError, match="task_checksum"):
        race(["adam"], Squared(nn.Dense(1), *SPLITS), **options)


def test_a_model_need_not_be_flax_and_the_curve_has_each_batchs_loss():
    class WithEquinox(Task):
        def init(self, key, inputs):
            return {"params": eqx.nn.Linear(3, "scalar", key=key)}

        def apply(self, variables, inputs, key):
            return jax.vmap(variables["params"])(inputs), {}

        def loss(self, outputs, targets):
            return (outputs - targets) ** 2

    task = WithEquinox(None, *SPLITS)
    results = race(["sgd"], task, epochs=400, evaluate_every=1, batch_size=100)
    (run,), (losses,) = results.runs, results.series("train_loss")["sgd"]
    # A batch is all the data here, and a point of the curve is two steps.
    assert run.batch_losses[4] == pytest.approx(losses[1:3].mean(), rel=1e-4)
    assert list(run.batch_losses) == list(range(2, 401, 2))
    trained = results.weights("sgd", like=task.init(jax.random.key(0), None))
    np.testing.assert_allclose(task.predict(trained, jnp.zeros((1, 3))), 3, atol=0.05)


def test_mistakes_in_a_task_are_named():
    class Broadcasting(Task):
        def loss(self, outputs, targets):
            return (outputs - targets) ** 2

    with pytest.raises(ValueError, match=r"loss must be one number an example.*\(64, 64\)"):
        race(["sgd"], Broadcasting(nn.Dense(1), *SPLITS))
    with pytest.raises(ValueError, match="equally many rows"):
        Line(nn.Dense(1), (X, Y[1:]), (X, Y))
    with pytest.raises(ValueError, match=r"must be \(inputs, targets\)"):
        race(["sgd"], Line(nn.Dense(1), X, X))
    with pytest.raises(ValueError, match="brings its own model"):
        race(["sgd"], Line(nn.Dense(1), *SPLITS), model="tiny")
    with pytest.raises(ValueError, match="no accuracy"):
        race(["sgd"], Line(nn.Dense(1), *SPLITS), target_accuracy=0.5)
