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

# A block of narrow rows takes about a megabyte, so it stays in the CPU's cache between passes.
BLOCK_ROWS = 4096
_MAX_GROUPS = 64
_MAX_TRANSFORMED_CELLS = 2**22


class Block(NamedTuple):
    """A batch of rows with their targets and weights.

    `y` holds numbers, class codes from 0, or a 0 or 1 for each label. Without a target it holds
    zeros.
    """

    X: Matrix
    y: Array
    weight: Floats

    def take(self, rows: slice | Ints) -> "Block":
        return Block(self.X[rows], self.y[rows], self.weight[rows])


def join(blocks: Sequence[Block]) -> Block:
    """Concatenate the rows of `blocks`."""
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
        """Return all rows as one block."""
        return self._block

    def blocks(self, rng: np.random.Generator | None = None) -> Iterator[Block]:
        """Yield the rows in as few blocks as memory allows, shuffling the blocks with `rng`."""
        yield self._block

    def total(self, statistic: Callable[[Block], Sum], size: int = BLOCK_ROWS) -> Sum:
        """Sum `statistic` over blocks of `size` rows, on all cores."""
        block = self._block
        if self.count <= size:
            return statistic(block)
        # Groups of blocks bound how many partial sums exist at once.
        groups = chunks(self.count, size * max(1, self.count // (size * _MAX_GROUPS)))

        def subtotal(group: slice) -> Sum:
            starts = range(group.start, group.stop, size)
            parts = (slice(start, min(start + size, group.stop)) for start in starts)
            return reduce(merge, (statistic(block.take(part)) for part in parts))

        return reduce(merge, parallel_map(subtotal, groups))

    def sample(self, size: int, seed: int) -> Block:
        """Draw at most `size` rows, keeping their order. Streaming does not change the draw."""
        return self._block if size >= self.count else self._block.take(self._draw(size, seed))

    def map(self, transform: Callable[[Block], Block], features: Features) -> "Rows":
        """Apply `transform`, whose output has these `features`, to all rows, validation too."""
        validation = self.validation and transform(self.validation)
        return Rows(transform(self._block), features, validation)

    def map_matrix(self, transform: Callable[[Matrix], Matrix], features: Features) -> "Rows":
        """Do what `map` does, with a `transform` of `X` alone."""
        return self.map(lambda block: block._replace(X=transform(block.X)), features)

    def _draw(self, size: int, seed: int) -> Ints:
        rng = np.random.default_rng(seed)
        return np.sort(rng.choice(self.count, min(size, self.count), replace=False))


class StreamedRows(Rows):
    """Rows that are loaded one shard at a time, each time they are needed.

    The transforms given to `map` may make rows much wider, so they are applied last, and to as few
    rows at a time as possible.

    Args:
        load: Reads the shard with this number.
        sizes: The number of rows in each shard.
    """

    def __init__(
        self,
        load: Callable[[int], Block],
        sizes: Sequence[int],
        features: Features,
        validation: Block | None = None,
    ) -> None:
        self._load = load
        self._transforms: list[Callable[[Block], Block]] = []
        self._sizes = sizes
        self._shards = [shard for shard, size in enumerate(sizes) if size]
        self.count = sum(sizes)
        self.features = features
        self.validation = validation

    def whole(self) -> Block:
        first = self._transformed(self._load(self._shards[0]))
        cells = first.X.size * first.X.dtype.itemsize + first.y.nbytes + first.weight.nbytes
        size = 2 * cells * self.count / len(first.y)
        memory.require(size, f"Holding {self.count:,} rows at once", memory.MORE_ROOM)
        others = parallel_map(lambda at: self._transformed(self._load(at)), self._shards[1:])
        return join([first, *others])

    def blocks(self, rng: np.random.Generator | None = None) -> Iterator[Block]:
        shards = rng.permutation(self._shards).tolist() if rng else self._shards
        return map(self._transformed, map(self._load, shards))

    def total(self, statistic: Callable[[Block], Sum], size: int = BLOCK_ROWS) -> Sum:
        if self._transforms:
            size = min(size, max(BLOCK_ROWS, _MAX_TRANSFORMED_CELLS // max(len(self.features), 1)))

        def subtotal(shard: int) -> Sum:
            with using(threads=1):
                rows = Rows(self._load(shard), self.features)
                return rows.total(lambda block: statistic(self._transformed(block)), size)

        return reduce(merge, distribute_lazily(subtotal, self._shards))

    def sample(self, size: int, seed: int) -> Block:
        drawn, starts = self._draw(size, seed), np.cumsum([0, *self._sizes])
        bounds = np.searchsorted(drawn, starts)

        def pick(shard: int) -> Block:
            return self._load(shard).take(drawn[bounds[shard] : bounds[shard + 1]] - starts[shard])

        shards = np.flatnonzero(np.diff(bounds)).tolist()
        return self._transformed(join(list(distribute_lazily(pick, shards))))

    def map(self, transform: Callable[[Block], Block], features: Features) -> Rows:
        rows = copy.copy(self)
        rows._transforms, rows.features = [*self._transforms, transform], features
        rows.validation = self.validation and transform(self.validation)
        return rows

    def _transformed(self, block: Block) -> Block:
        for transform in self._transforms:
            block = transform(block)
        return block
