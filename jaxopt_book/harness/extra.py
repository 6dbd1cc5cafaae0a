"""Importing this says what to install if the `harness` extra is missing."""

from importlib.util import find_spec

_MODULES = [
    "filelock",
    "OpenImageIO",
    "orbax",
    "jinja2",
    "matplotlib",
    "PIL",
    "pooch",
    "psutil",
    "pyarrow",
    "rich",
    "sklearn",
    "tqdm",
]

if _missing := [name for name in _MODULES if find_spec(name) is None]:
    raise ModuleNotFoundError(
        f"The harness needs {', '.join(_missing)}. Install the harness extra: in the project's "
        'folder, run pip install ".[harness]"'
    )
