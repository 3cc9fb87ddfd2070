"""Belief propagation on logarithms, over a graph of clusters of variables.

A table is a stretch of one flat array, its last variable changing fastest. Clusters and then
separators have tables; the first clusters are the variables, each alone.
"""

from typing import NamedTuple

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel


class Layout(NamedTuple):
    """Where a cluster graph keeps what."""

    sizes: Ints
    """How many values each variable has."""
    members: Ints
    """The variables of every table, in rising order, cut by `member_bounds`."""
    member_bounds: Ints
    bounds: Ints
    """Where each table starts, and where the last one ends."""
    clusters: int
    schedule: Ints
    """One sweep's messages: the source, separator and target of each."""


@kernel
def _project(layout: Layout, table: int, part: int, places: Ints) -> None:
    """For each entry of `table`, where its values put it in the table `part`."""
    members, member_bounds = layout.members, layout.member_bounds
    places[0], filled, stride, shared = 0, 1, 1, member_bounds[part + 1] - 1
    for at in range(member_bounds[table + 1] - 1, member_bounds[table] - 1, -1):
        size, step = layout.sizes[members[at]], 0
        if shared >= member_bounds[part] and members[shared] == members[at]:
            step, stride, shared = stride, stride * size, shared - 1
        for value in range(1, size):
            for entry in range(filled):
                places[value * filled + entry] = places[entry] + value * step
        filled *= size


@kernel
def _log_total(beliefs: Floats, start: int, stop: int) -> float:
    top, total = -np.inf, 0.0
    for at in range(start, stop):
        top = max(top, beliefs[at])
    for at in range(start, stop):
        total += np.exp(beliefs[at] - top)
    return top + np.log(total) if top > -np.inf else top


@kernel
def _sweep(
    layout: Layout, beliefs: Floats, maximise: bool, damped: bool, places: Ints, scratch: Floats
) -> float:
    """Send each message once; return the most that one changed a probability.

    A separator takes the source's marginal, and the target is multiplied by its change.
    """
    bounds, change = layout.bounds, 0.0
    tops, sums = scratch[0], scratch[1]
    for message in range(len(layout.schedule)):
        source, separator = layout.schedule[message, 0], layout.schedule[message, 1]
        start, size = bounds[source], bounds[source + 1] - bounds[source]
        middle, width = bounds[separator], bounds[separator + 1] - bounds[separator]
        _project(layout, source, separator, places)
        for at in range(width):
            tops[at], sums[at] = -np.inf, 0.0
        for at in range(size):
            tops[places[at]] = max(tops[places[at]], beliefs[start + at])
        for at in range(0 if maximise else size):
            if beliefs[start + at] > -np.inf:
                sums[places[at]] += np.exp(beliefs[start + at] - tops[places[at]])
        peak = -np.inf
        for at in range(width):
            if sums[at] > 1:
                tops[at] += np.log(sums[at])
            peak = max(peak, tops[at])
        for at in range(width):
            old = beliefs[middle + at]
            if tops[at] == -np.inf or old == -np.inf:
                new = step = -np.inf
            else:
                new = (tops[at] - peak + old) / 2 if damped else tops[at] - peak
                step = new - old
            if damped:
                change = max(change, abs(np.exp(new) - np.exp(old)))
            beliefs[middle + at], tops[at] = new, step
        target = layout.schedule[message, 2]
        _project(layout, target, separator, places)
        for at in range(bounds[target + 1] - bounds[target]):
            beliefs[bounds[target] + at] += tops[places[at]]
    return change


@kernel
def calibrate(
    layout: Layout,
    potentials: Floats,
    row: Ints,
    maximise: bool,
    sweeps: int,
    beliefs: Floats,
    places: Ints,
    scratch: Floats,
) -> bool:
    """Fill `beliefs` given the row's values, -1 being unknown; return whether they settled.

    A tree needs one sweep. More are damped, since messages around a loop can oscillate.
    """
    for at in range(len(beliefs)):
        beliefs[at] = potentials[at] if at < len(potentials) else 0.0
    for variable in range(len(row)):
        for value in range(layout.sizes[variable] if row[variable] >= 0 else 0):
            if value != row[variable]:
                beliefs[layout.bounds[variable] + value] = -np.inf
    settled, left = False, sweeps
    while left and not settled:
        settled, left = (
            _sweep(layout, beliefs, maximise, sweeps > 1, places, scratch) < 1e-9,
            left - 1,
        )
    return settled


@kernel
def log_partition(layout: Layout, beliefs: Floats, marginals: Floats) -> float:
    """log Z from calibrated beliefs: exact on a tree, and Bethe's estimate on loops.

    `marginals` gets the probabilities of as many of the first tables as it has room for.
    """
    bounds, result = layout.bounds, 0.0
    for table in range(len(bounds) - 1):
        total = _log_total(beliefs, bounds[table], bounds[table + 1])
        if total == -np.inf:
            return total
        result += total if table < layout.clusters else -total
        for at in range(bounds[table], min(bounds[table + 1], len(marginals))):
            marginals[at] = np.exp(beliefs[at] - total)
    return result


@kernel
def assign(
    layout: Layout,
    tables: Floats,
    order: Ints,
    sources: Ints,
    source_bounds: Ints,
    noise: Floats,
    row: Ints,
) -> None:
    """Give each variable of `order` its best value in the sum of its `sources` and of `noise`.

    The other variables of those tables keep their values in `row`. With Gumbel noise, the best
    value is a draw.
    """
    members, member_bounds, sizes = layout.members, layout.member_bounds, layout.sizes
    for variable in order:
        best, chosen = -np.inf, max(row[variable], 0)
        for value in range(sizes[variable]):
            row[variable], score = value, noise[layout.bounds[variable] + value]
            for source in range(source_bounds[variable], source_bounds[variable + 1]):
                table, entry = sources[source], 0
                for at in range(member_bounds[table], member_bounds[table + 1]):
                    entry = entry * sizes[members[at]] + row[members[at]]
                score += tables[layout.bounds[table] + entry]
            if score > best:
                best, chosen = score, value
        row[variable] = chosen
