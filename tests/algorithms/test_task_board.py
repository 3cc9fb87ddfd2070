"""The board through which the threads of one kernel share its tasks."""

import numba
import numpy as np
import pytest

from algorithms import parallel
from algorithms.task_board import NO_TASK, claim, finish, new_board, post


@numba.njit(nogil=True)
def count_tasks(board, sizes, step, done, thread, patience):
    while True:
        task = claim(board, thread, patience)
        if task == NO_TASK:
            return
        done[step[0], task] += 1
        if finish(board):
            step[0] += 1
            post(board, sizes[step[0]])


@pytest.mark.parametrize("patience", [1, 10_000])
@pytest.mark.parametrize("threads", [1, 2, 5])
def test_each_task_is_done_once_and_in_its_step_even_if_idle_threads_leave(threads, patience):
    sizes = np.r_[1, np.random.default_rng(0).integers(1, 9, 100_000), 0]
    board, step, done = new_board(), np.zeros(1, int), np.zeros((len(sizes), 8), int)
    with parallel.using(threads=threads):
        parallel.parallel_map(
            lambda thread: count_tasks(board, sizes, step, done, thread, patience), range(threads)
        )
    np.testing.assert_array_equal(done, np.arange(8) < sizes[:, None])
