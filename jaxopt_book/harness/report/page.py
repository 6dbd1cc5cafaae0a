"""The self-contained page of a race, and its figures as files."""

import base64
import io
import os
from pathlib import Path

import jinja2
import matplotlib
from matplotlib.figure import Figure

from jaxopt_book.core.checks import check_choice
from jaxopt_book.harness.report.figures import figures
from jaxopt_book.harness.report.summary import summary
from jaxopt_book.harness.store.files import write_whole
from jaxopt_book.harness.store.results import Results

FORMATS = ("png", "pdf", "svg")


def write_report(results: Results, folder: str | os.PathLike, format: str = "png") -> list[Path]:
    """Write report.html and the figures into a folder, and give their paths.

    Args:
        results: From `compare` or `load_results`. The race need not be finished.
        folder: It is made if need be. An earlier report in it is replaced.
        format: Of the figures: "png", "pdf" or "svg".
    """
    check_choice("format", format, FORMATS)
    files = {Path(folder, name): content for name, content in report_files(results, format).items()}
    for path, content in files.items():
        write_whole(path, content)
    return list(files)


def report_files(results: Results, format: str = "png") -> dict[str, bytes]:
    """The report's files by name, with the page last."""
    if not results.runs:
        raise ValueError("No run has finished yet, so there is nothing to report.")
    drawn = figures(results)
    pngs = {name: _saved(figure, "png") for name, figure in drawn.items()}
    rows = summary(results)
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    page = environment.get_template("report.html.jinja").render(
        results=results,
        settings=results.settings,
        rows=rows,
        headers=[key for key in rows[0] if key != "note" and any(row[key] for row in rows)],
        pictures={name: base64.b64encode(png).decode() for name, png in pngs.items()},
    )
    files = pngs if format == "png" else {name: _saved(drawn[name], format) for name in drawn}
    return {f"{name}.{format}": files[name] for name in files} | {"report.html": page.encode()}


def _saved(figure: Figure, format: str) -> bytes:
    content = io.BytesIO()
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # Journals refuse the default, Type 3.
        figure.savefig(content, format=format, dpi=120)
    return content.getvalue()
