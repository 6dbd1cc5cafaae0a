import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxopt_book as jb
from jaxopt_book import plots
from jaxopt_book.core.names import BOOK_OPTIMIZERS, OPTIMIZERS

RAVINE = jb.problems.ravine()


def test_no_two_lines_look_alike_and_variants_keep_their_colour():
    names = ["mine", "adam:b1=0.8", "newton, damped", *OPTIMIZERS, "other"]
    styles = plots.styles(names)
    assert len({tuple(style.values()) for style in styles.values()}) == len(names)
    assert styles["adam:b1=0.8"]["color"] == styles["adam"]["color"]
    assert plots.styles(["newton, damped"])["newton, damped"] == plots.styles(["newton"])["newton"]
    assert all(plots.styles([name])[name] == styles[name] for name in BOOK_OPTIMIZERS)


def test_up_to_eight_optimizers_all_get_colours_of_their_own():
    random = np.random.default_rng(0)
    for _ in range(50):
        names = random.choice([*OPTIMIZERS, "adamw", "muon", "lion"], 8, replace=False).tolist()
        assert len({style["color"] for style in plots.styles(names).values()}) == 8


def test_paths_end_at_the_last_step_and_fit_the_view():
    result = jb.minimize(RAVINE.value_fn, RAVINE.start, jb.sgd(0.05), gtol=0.1, history=True)
    runs = {"sgd": result, "$lost$": [[1, 1], [3, -1], [np.inf, np.nan]]}
    ax = plots.paths(RAVINE.value_fn, runs, ax=Figure().subplots())
    drawn = ax.get_lines()[0].get_xydata()
    assert len(drawn) == result.steps + 1 < 1000
    np.testing.assert_allclose(drawn[[0, -1]], [RAVINE.start, result.params])
    (losses,) = plots.curves({"sgd": result}, ax=Figure().subplots()).get_lines()
    np.testing.assert_allclose(losses.get_ydata(), list(map(RAVINE.value_fn, drawn)), rtol=1e-5)
    assert 3 < ax.get_xlim()[1] < 4
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list(runs)


def test_animation_has_a_frame_for_each_step():
    movie = plots.animation(RAVINE.value_fn, {"a": [[2, 1], [1, 0], [0, 0]], "b": [[2, 1]]})
    assert movie.to_jshtml().count("data:image/png") == 3


def test_what_cannot_be_drawn_is_named():
    unrecorded = jb.minimize(RAVINE.value_fn, RAVINE.start, jb.sgd(0.05), max_steps=1)
    for run, message in [(unrecorded, "history=True"), (jnp.zeros((4, 3)), r"\(steps, 2\)")]:
        with pytest.raises(ValueError, match=message):
            plots.paths(RAVINE.value_fn, {"run": run})


def test_a_fits_band_is_that_of_the_textbook_line():
    x = np.linspace(-1, 1, 9)
    y, line = 2 * x + np.cos(7 * x), lambda p, x: p[0] + p[1] * x
    fit = jb.curve_fit(line, x, y, [0, 1], sigma=0.3, absolute_sigma=True)
    _, below = plots.fit(fit, line, x, y, 0.3, axes=Figure().subplots(2))
    np.testing.assert_allclose(
        below.get_lines()[0].get_ydata(), y - np.polyval(np.polyfit(x, y, 1), x), atol=1e-5
    )
    along, half = below.collections[-1].get_paths()[0].vertices.T
    np.testing.assert_allclose(
        abs(half), 1.96 * 0.3 * np.sqrt(1 / 9 + along**2 / (x @ x)), rtol=1e-4
    )
