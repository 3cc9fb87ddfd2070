"""Training rows, in memory or streamed, behind one interface.

A fit that only calls `total`, `blocks` and `sample` runs unchanged on threads, on data larger
than memory and on a cluster. Only `whole` needs all rows at once.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np

from algorithms import memory
from algorithms.arrays import Array, Floats, Ints, Matrix, stack
from algorithms.features import Features
from algorithms.parallel import chunks, distribute_lazily, parallel_map, using

Sum = TypeVar("Sum")

# About a megabyte of narrow rows: it stays in cache between the passes of one statistic.
BLOCK_ROWS = 4096
_MAX_GROUPS = 64
_MAX_CHANGED_CELLS = 2**22


class Block(NamedTuple):
    """Some rows. `y` holds numbers, class codes from 0 or 0/1 labels; zeros if there is none."""

    X: Matrix
    y: Array
    weight: Floats

    def take(self, rows: slice | Ints) -> "Block":
        return Block(self.X[rows], self.y[rows], self.weight[rows])


def join(blocks: Sequence[Block]) -> Block:
    """The rows of all `blocks` as one."""
    return Block(*(stack(list(parts)) for parts in zip(*blocks, strict=True)))


def merge(left: Any, right: Any) -> Any:
    """Add two statistics: numbers, arrays, objects with `+`, or plain tuples of those."""
    if type(left) is tuple:
        return tuple(map(merge, left, right))
    return left + right


class Rows:
    """Rows in memory, with held-out `validation` rows for fits that stop early."""

    def __init__(self, block: Block, features: Features, validation: Block | None = None) -> None:
        self._block = block
        self.count: int = block.X.shape[0]
        self.features = features
        self.validation = validation

    def whole(self) -> Block:
        """All rows at once."""
        return self._block

    def blocks(self, rng: np.random.Generator | None = None) -> Iterator[Block]:
        """The rows in as few pieces as memory allows, the pieces shuffled if `rng` is given."""
        yield self._block

    def total(self, statistic: Callable[[Block], Sum], size: int = BLOCK_ROWS) -> Sum:
        """The sum of `statistic` over blocks of `size` rows, computed on all cores."""
        block = self._block
        # Groups of blocks bound how many partial sums exist at once.
        groups = chunks(self.count, size * max(1, self.count // (size * _MAX_GROUPS)))

        def subtotal(group: slice) -> Sum:
            starts = range(group.start, group.stop, size)
            parts = (slice(start, min(start + size, group.stop)) for start in starts)
            return reduce(merge, (statistic(block.take(part)) for part in parts))

        if self.count <= size:
            return statistic(block)
        return reduce(merge, parallel_map(subtotal, groups))

    def sample(self, size: int, seed: int) -> Block:
        """At most `size` rows in their own order: the same ones, streamed or not."""
        return self._block if size >= self.count else self._block.take(self._draw(size, seed))

    def map(self, change: Callable[[Block], Block], features: Features) -> "Rows":
        """These rows, and the validation rows, after `change`."""
        return Rows(change(self._block), features, self.validation and change(self.validation))

    def _draw(self, size: int, seed: int) -> Ints:
        rng = np.random.default_rng(seed)
        return np.sort(rng.choice(self.count, min(size, self.count), replace=False))


class StreamedRows(Rows):
    """Rows that are loaded a shard at a time, each time they are needed.

    What `map` asks for is done last, on as few rows as possible, since it may widen them.
    """

    def __init__(
        self,
        load: Callable[[int], Block],
        sizes: Sequence[int],
        features: Features,
        validation: Block | None = None,
    ) -> None:
        self._load = load
        self._changes: list[Callable[[Block], Block]] = []
        self._sizes = sizes
        self._shards = [shard for shard, size in enumerate(sizes) if size]
        self.count = sum(sizes)
        self.features = features
        self.validation = validation

    def whole(self) -> Block:
        first = self._changed(self._load(self._shards[0]))
        cells = first.X.size * first.X.dtype.itemsize + first.y.nbytes + first.weight.nbytes
        size = 2 * cells * self.count / len(first.y)
        memory.require(size, f"Holding {self.count:,} rows at once", memory.MORE_ROOM)
        return join(
            [first, *parallel_map(lambda at: self._changed(self._load(at)), self._shards[1:])]
        )

    def blocks(self, rng: np.random.Generator | None = None) -> Iterator[Block]:
        shards = rng.permutation(self._shards).tolist() if rng else self._shards
        return map(self._changed, map(self._load, shards))

    def total(self, statistic: Callable[[Block], Sum], size: int = BLOCK_ROWS) -> Sum:
        if self._changes:
            size = min(size, max(BLOCK_ROWS, _MAX_CHANGED_CELLS // max(len(self.features), 1)))

        def subtotal(shard: int) -> Sum:
            with using(threads=1):
                rows = Rows(self._load(shard), self.features)
                return rows.total(lambda block: statistic(self._changed(block)), size)

        return reduce(merge, distribute_lazily(subtotal, self._shards))

    def sample(self, size: int, seed: int) -> Block:
        drawn, starts = self._draw(size, seed), np.cumsum([0, *self._sizes])
        cuts = np.searchsorted(drawn, starts)

        def pick(shard: int) -> Block:
            return self._load(shard).take(drawn[cuts[shard] : cuts[shard + 1]] - starts[shard])

        shards = np.flatnonzero(np.diff(cuts)).tolist()
        return self._changed(join(list(distribute_lazily(pick, shards))))

    def map(self, change: Callable[[Block], Block], features: Features) -> Rows:
        rows = copy.copy(self)
        rows._changes, rows.features = [*self._changes, change], features
        rows.validation = self.validation and change(self.validation)
        return rows

    def _changed(self, block: Block) -> Block:
        for change in self._changes:
            block = change(block)
        return block
