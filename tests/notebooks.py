"""Run each notebook from top to bottom at its small setting: `make test-notebooks`."""

import sys
from types import SimpleNamespace

import nbformat
import pytest

from notebooks.refresh import NOTEBOOKS, executed


def figures_by_cell(notebook):
    outputs = [cell.get("outputs", []) for cell in notebook.cells]
    return [sum("image/png" in output.get("data", {}) for output in some) for some in outputs]


@pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda file: file.stem)
def test_runs_and_is_stored_with_every_figure_that_it_draws(file, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXOPT_BOOK_SMALL", "1")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.chdir(tmp_path)
    drawn = figures_by_cell(executed(file, seconds_a_cell=600))
    assert sum(drawn) >= 4
    assert drawn == figures_by_cell(nbformat.read(file, as_version=4)), "Run make notebooks."
    assert file.stat().st_size < 500_000


def test_the_install_cell_shows_why_pip_failed(tmp_path, monkeypatch):
    (cell,) = {nbformat.read(file, as_version=4).cells[1].source for file in NOTEBOOKS}
    monkeypatch.setitem(sys.modules, "jaxopt_book", None)
    with pytest.raises(RuntimeError, match=r"(?s)pip failed.*absent"):
        exec(cell.replace('SOURCE = ""', f"SOURCE = {str(tmp_path / 'absent')!r}"), {})


def test_the_install_cell_upgrades_the_plugin_with_jax_and_asks_for_a_restart(monkeypatch):
    installed, commands = {"jax_cuda12_plugin": "0.7.2", "numpy": "2.0.2"}, []

    def run_pip(command, **_):
        commands.append(command)
        installed["numpy"] = "2.2.0"
        return SimpleNamespace(returncode=0)

    def list_distributions():
        return [SimpleNamespace(name=name, version=version) for name, version in installed.items()]

    cell = nbformat.read(NOTEBOOKS[0], as_version=4).cells[1].source
    monkeypatch.setitem(sys.modules, "jaxopt_book", None)
    monkeypatch.setattr("subprocess.run", run_pip)
    monkeypatch.setattr("importlib.metadata.distributions", list_distributions)
    with pytest.raises(RuntimeError, match=r"upgraded numpy\. Restart"):
        exec(cell.replace('SOURCE = ""', 'SOURCE = "."'), {})
    assert "jax[cuda12]" in commands[0]
