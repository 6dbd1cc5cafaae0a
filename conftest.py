import itertools

import jax
import jax.numpy as jnp
import optax
import pytest

import jaxopt_book as jb

# These have make targets of their own. The search for doctests would import them.
collect_ignore = ["tests/installed.py", "tests/notebooks.py", "notebooks"]
# These depend on how the compiled code rounds, so they are compiled as for users.
OPTIMIZED = (
    "tests/drivers/",
    "tests/core/test_batching.py",
    "tests/core/test_trees.py",
    "tests/parts/test_solvers.py",
    "tests/harness/test_layers.py",
)
# In these, each case of a parametrized test compiles a solver. `make test` runs every third case,
# and `make test-slow` the others.
SAMPLED = ("tests/compose/", "tests/drivers/", "tests/second_order/", "tests/core/test_packing.py")
SAMPLED += ("tests/test_docs.py::test_examples_run", "tests/test_properties.py")
SAMPLED += ("tests/first_order/test_matrix_rules.py", "tests/test_stored_states.py")


def pytest_addoption(parser):
    parser.addoption("--optimized", action="store_true", help="compile every test as for users")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    sampled = (item for item in items if item.nodeid.startswith(SAMPLED))
    for _, cases in itertools.groupby(sampled, lambda item: item.nodeid.partition("[")[0]):
        for index, case in enumerate(cases):
            if index % 3:
                case.add_marker(pytest.mark.slow)


def pytest_runtest_setup(item):
    """The other tests are many small programs, which compile faster without optimizations."""
    is_optimized = item.config.getoption("--optimized") or item.nodeid.startswith(OPTIMIZED)
    if jax.config.read("jax_disable_most_optimizations") == is_optimized:
        jax.config.update("jax_disable_most_optimizations", not is_optimized)
        jax.clear_caches()  # The setting is not part of the key of a compiled program.


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(jb=jb, jax=jax, jnp=jnp, optax=optax)


@pytest.fixture
def compilations():
    events = []

    def record(event, *_, **__):
        events.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(record)
    yield events
    jax.monitoring.unregister_event_duration_listener(record)


@pytest.fixture
def x64():
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)
