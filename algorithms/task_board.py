"""Lets the threads that run one kernel share tasks that last only microseconds.

Waking a thread of the pool takes longer than such a task, so the threads stay in the kernel and
watch a board of two integers. Work goes in steps. Any thread claims a task of the current step, and
the one that finishes the step's last task posts the next step, or closes the board. No thread
depends on an idle one, so an idle thread may leave, and a single thread can do everything.
"""

from typing import Any

import numpy as np
from numba.extending import intrinsic

from algorithms.arrays import Ints
from algorithms.compiled import kernel

# The first integer has three fields: the number of tasks, and how many of them have been claimed
# from the back and from the front. The second counts the tasks that are unfinished.
_CLAIMS, _UNFINISHED = 0, 1
_FIELD_BITS = 21
_FIELD_MASK = (1 << _FIELD_BITS) - 1
_CLOSED = -1 << 62

NO_TASK = -1


def _atomic(operation: str) -> Any:
    """Make a function that changes `board[at]` in one indivisible step, and returns what it was."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        board = context.make_array(signature.args[0])(context, builder, arguments[0])
        address = builder.gep(board.data, [arguments[1]])
        return builder.atomic_rmw(operation, address, arguments[2], "seq_cst")

    def declare(typing_context: Any, board: Any, at: Any, value: Any) -> Any:
        return board.dtype(board, board.dtype, board.dtype), generate

    return intrinsic(declare)


_add, _exchange = _atomic("add"), _atomic("xchg")


def new_board() -> Ints:
    """Return a board whose first step has one task."""
    return np.array([1 << 2 * _FIELD_BITS, 1], np.int64)


@kernel(inline=True)
def post(board: Ints, tasks: int) -> None:
    """Start a step of that many tasks. With none, close the board."""
    _exchange(board, _UNFINISHED, tasks)
    _exchange(board, _CLAIMS, tasks << 2 * _FIELD_BITS if tasks else _CLOSED)


@kernel(inline=True)
def claim(board: Ints, thread: int, patience: int) -> int:
    """Return a task's number, or `NO_TASK` if the board closes or `patience` looks find none.

    Even threads take tasks from the front and odd ones from the back, so that each tends to meet
    the data that its cache holds from the step before.
    """
    for _ in range(patience):
        claims = _add(board, _CLAIMS, 0)
        if claims < 0:
            break
        if _has_room(claims):
            claims = _add(board, _CLAIMS, 1 << _FIELD_BITS * (thread & 1))
            if _has_room(claims):
                last = (claims >> 2 * _FIELD_BITS) - 1
                back = claims >> _FIELD_BITS & _FIELD_MASK
                return int(last - back if thread & 1 else claims & _FIELD_MASK)
    return NO_TASK


@kernel(inline=True)
def finish(board: Ints) -> bool:
    """Count a claimed task as done, and return whether it was the last of its step."""
    return bool(_add(board, _UNFINISHED, -1) == 1)


@kernel(inline=True)
def _has_room(claims: int) -> bool:
    taken = (claims & _FIELD_MASK) + (claims >> _FIELD_BITS & _FIELD_MASK)
    return taken < claims >> 2 * _FIELD_BITS
