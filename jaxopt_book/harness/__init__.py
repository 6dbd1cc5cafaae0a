"""Race optimizers on images, a text, a table or a task of your own."""

from jaxopt_book.harness import extra as extra  # First: it explains a missing dependency.
from jaxopt_book.harness.comparison import compare
from jaxopt_book.harness.data.dataset import Dataset
from jaxopt_book.harness.data.load import load_data
from jaxopt_book.harness.data.table import Table
from jaxopt_book.harness.data.text import Text
from jaxopt_book.harness.report.page import write_report
from jaxopt_book.harness.report.summary import summary
from jaxopt_book.harness.store.results import Record, Results, Run, Trial, load_results
from jaxopt_book.harness.task import Task
from jaxopt_book.harness.tasks.cnns import SmallCNN, StrongCNN, TinyCNN
from jaxopt_book.harness.tasks.images import ImageTask
from jaxopt_book.harness.tasks.layers import Conv, max_pool
from jaxopt_book.harness.tasks.table import MLP, TableTask
from jaxopt_book.harness.tasks.text import TextTask
from jaxopt_book.harness.tasks.transformer import Transformer

__all__ = [
    "MLP",
    "Conv",
    "Dataset",
    "ImageTask",
    "Record",
    "Results",
    "Run",
    "SmallCNN",
    "StrongCNN",
    "Table",
    "TableTask",
    "Task",
    "Text",
    "TextTask",
    "TinyCNN",
    "Transformer",
    "Trial",
    "compare",
    "load_data",
    "load_results",
    "max_pool",
    "summary",
    "write_report",
]
