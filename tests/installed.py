"""Install the project as a user would, outside the checkout, and run the README and the command.

Slow and needs a package index, so it is not part of `make test`: run `make test-install`.
"""

import subprocess
import sys
import venv

import pytest

from tests.test_docs import BLOCK, ROOT


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed(source, tmp_path):
    def run(*command):
        return subprocess.run(
            command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    venv.create(tmp_path / "env", with_pip=True)
    python, command = tmp_path / "env/bin/python", tmp_path / "env/bin/jaxopt-book"
    url = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT)
        url = next(tmp_path.glob("*.whl")).as_uri()
    run(python, "-m", "pip", "install", "--no-compile", f"jaxopt-book @ {url}")
    run(python, "-c", "\n".join(BLOCK.findall((ROOT / "README.md").read_text("utf-8"))))
    assert (
        "[harness]" in subprocess.run([command, "compare"], capture_output=True, text=True).stderr
    )
    run(python, "-m", "pip", "install", "--no-compile", f"jaxopt-book[harness] @ {url}")
    assert "adam" in run(command, "compare", "--optimizers", "adam", "--epochs", "1")
    assert list(tmp_path.glob("runs/*/report.html"))
