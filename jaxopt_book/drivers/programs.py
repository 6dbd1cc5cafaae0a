"""The compiled programs of a run from Python, built so that its first answer comes soon."""

import functools
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxopt_book.core import jaxprs, trees
from jaxopt_book.core.compilation import MOST_PROGRAMS
from jaxopt_book.core.platform import on_cpu
from jaxopt_book.drivers.loop import Judgement, Run, Task, advance, begin, judgement
from jaxopt_book.drivers.newton_step import DENSE_UP_TO
from jaxopt_book.objectives.objective import loss_alone

# Unoptimized machine code compiles three times as fast, which pays for a hundred calls that each
# take a few milliseconds longer. In that time it works on so many entries. Each operation of the
# objective allows more, because each adds to the time of compiling.
_AFFORDABLE, _FOR_EACH_OPERATION = 1_000_000, 2_000
# What a run usually takes: so many gradients or products, or else so many dense matrices.
_USUAL_PASSES, _USUAL_MATRICES = 60, 10
_UNOPTIMIZED: dict[str, Any] = {"xla_backend_optimization_level": 0}


class Programs:
    """For tasks that differ only in their data. Each is compiled when it is first needed."""

    def __init__(self, task: Task) -> None:
        once, steps = _slight_programs(task)
        self.begin = _jitted(_begin_in_new_arrays, once)
        self._advance = _jitted(advance, steps, donate=(1,))
        self._judge = _jitted(functools.partial(judgement, is_thorough=False), once)
        self._judge_thoroughly = _jitted(judgement, once)
        self._is_compiled = jax.config.jax_disable_jit

    def advance(self, task: Task, run: Run, until: Any, rows: Any) -> tuple[Run, Any]:
        if not self._is_compiled:  # Every run needs both, and XLA lets Python go on meanwhile.
            with ThreadPoolExecutor(1) as pool:
                pool.submit(_compile, self._advance.lower(task, run, until, rows), _precision())
                self._judge.lower(task, run).compile()
            self._is_compiled = True
        return self._advance(task, run, until, rows)

    def judge(self, task: Task, run: Run) -> Judgement:
        found = self._judge(task, run)
        return found if found.stands else self._judge_thoroughly(task, run)


def _jitted(function: Callable, is_slight: bool, donate: tuple[int, ...] = ()) -> Any:
    def program(*arguments: Any) -> Any:  # JAX keeps programs for as long as their function lives.
        return function(*arguments)

    options = _UNOPTIMIZED if is_slight else None
    return jax.jit(program, donate_argnums=donate, compiler_options=options)


def _precision() -> Any:
    return jax.default_matmul_precision.value


def _compile(lowered: Any, precision: Any) -> None:
    with jax.default_matmul_precision(precision):  # JAX's caches know it, and threads share none.
        lowered.compile()


def _begin_in_new_arrays(task: Task) -> Run:
    """Each stretch overwrites the run, which must not reach the user's start."""
    return jax.tree.map(jnp.copy, begin(task))


def programs_for(task: Task) -> Programs:
    """Only the programs that were used last are kept."""
    leaves, structure = jax.tree.flatten(task)
    shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
    slot = _slot((structure, shapes))
    if not slot:
        slot.append(Programs(task))
    return slot[0]


@functools.lru_cache(MOST_PROGRAMS)
def _slot(_key: Hashable) -> list[Programs]:
    return []


def _slight_programs(task: Task) -> tuple[bool, bool]:
    """Whether a verdict, and whether all the steps, can afford to run unoptimized."""
    operations = list(jaxprs.equations(jax.make_jaxpr(loss_alone(task.objective))(task.params)))
    if not on_cpu() or any(one.primitive.name in ("while", "scan") for one in operations):
        return False, False
    affordable = _AFFORDABLE + _FOR_EACH_OPERATION * len(operations)
    evaluation = sum(jaxprs.count_entries(atom) for one in operations for atom in one.outvars)
    evaluation += sum(map(np.size, jax.tree.leaves(task.objective)))
    state = trees.size(jax.eval_shape(task.optimizer.value.init, task.params))
    size = trees.size(task.params)
    columns = size if size <= DENSE_UP_TO else 0  # A dense matrix takes a pass for each.
    verdict = (columns or _USUAL_PASSES) * evaluation
    steps = max(_USUAL_MATRICES * columns * evaluation, _USUAL_PASSES * (evaluation + state))
    return verdict <= affordable, steps <= affordable
