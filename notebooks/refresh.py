"""Run notebooks at full size, and store them with their figures: `make notebooks`."""

import argparse
import base64
import io
from pathlib import Path

import nbclient
import nbformat
from PIL import Image
from traitlets.config import Config

NOTEBOOKS = sorted(Path(__file__).parent.glob("*.ipynb"))


def executed(file, seconds_a_cell=None):
    notebook = nbformat.read(file, as_version=4)
    # A TCP port that the client picks can be taken before the kernel binds it.
    config = Config(KernelManager={"transport": "ipc"})
    return nbclient.NotebookClient(
        notebook, timeout=seconds_a_cell, config=config, record_timing=False
    ).execute()


def is_worth_storing(output):
    """Progress bars are not, and an animation takes megabytes."""
    return output.get("name") != "stderr" and "text/html" not in output.get("data", {})


def with_few_colours(png):
    """A quarter of the size, and a figure looks the same."""
    smaller, image = io.BytesIO(), Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB")
    image.quantize(255, Image.Quantize.FASTOCTREE).save(smaller, "PNG", optimize=True)
    return base64.b64encode(smaller.getvalue()).decode()


def refresh(file):
    notebook = executed(file)
    notebook.metadata.language_info = {"name": "python"}
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = list(filter(is_worth_storing, cell.outputs))
            for data in (output.data for output in cell.outputs if "data" in output):
                if "image/png" in data:
                    data["image/png"] = with_few_colours(data["image/png"])
    nbformat.write(notebook, file)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=NOTEBOOKS)
    for file in parser.parse_args().files:
        print(file.name, flush=True)
        refresh(file)
