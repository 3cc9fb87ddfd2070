"""The kernels of belief propagation, which pass log messages over a graph of clusters.

Every table is a range of one flat array, in which the last variable changes fastest. The clusters'
tables come first and the separators' follow. The first clusters are the variables, each alone.
"""

from typing import NamedTuple

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel


class Layout(NamedTuple):
    """Where a cluster graph's tables lie in the flat array, and how messages pass between them."""

    sizes: Ints
    """How many values each variable has."""
    members: Ints
    """The variables of every table in increasing order, divided by `member_bounds`."""
    member_bounds: Ints
    bounds: Ints
    """Where each table starts, and where the last one ends."""
    clusters: int
    """How many of the tables are clusters. The rest are separators."""
    schedule: Ints
    """The messages of one sweep, as rows of source, separator and target."""


class MessageWorkspace(NamedTuple):
    """Scratch arrays for sending one message at a time."""

    positions: Ints
    """For each entry of a cluster's table, its entry in the separator's."""
    maxima: Floats
    """For each entry of the separator, the largest belief that falls on it."""
    sums: Floats
    """For each entry of the separator, the sum of those beliefs relative to the largest."""


@kernel
def _project(layout: Layout, table: int, part: int, positions: Ints) -> None:
    """Fill `positions` with the entry of the table `part` that each entry of `table` falls on."""
    members, member_bounds = layout.members, layout.member_bounds
    positions[0], filled, stride, shared = 0, 1, 1, member_bounds[part + 1] - 1
    for at in range(member_bounds[table + 1] - 1, member_bounds[table] - 1, -1):
        size, step = layout.sizes[members[at]], 0
        if shared >= member_bounds[part] and members[shared] == members[at]:
            step, stride, shared = stride, stride * size, shared - 1
        for value in range(1, size):
            for entry in range(filled):
                positions[value * filled + entry] = positions[entry] + value * step
        filled *= size


@kernel
def _log_total(beliefs: Floats, start: int, stop: int) -> float:
    """Return the log-sum-exp of a range of `beliefs`."""
    maximum, total = -np.inf, 0.0
    for at in range(start, stop):
        maximum = max(maximum, beliefs[at])
    for at in range(start, stop):
        total += np.exp(beliefs[at] - maximum)
    return maximum + np.log(total) if maximum > -np.inf else maximum


@kernel
def _sweep(
    layout: Layout, beliefs: Floats, maximise: bool, damped: bool, workspace: MessageWorkspace
) -> float:
    """Send each message once, and if `damped`, return the largest change in a probability.

    A separator takes its source's marginal, and the target is multiplied by the ratio of the
    separator's new table to its old one.
    """
    bounds, change = layout.bounds, 0.0
    positions, maxima, sums = workspace
    for message in range(len(layout.schedule)):
        source, separator = layout.schedule[message, 0], layout.schedule[message, 1]
        start, size = bounds[source], bounds[source + 1] - bounds[source]
        separator_start, width = bounds[separator], bounds[separator + 1] - bounds[separator]
        _project(layout, source, separator, positions)
        for at in range(width):
            maxima[at], sums[at] = -np.inf, 0.0
        for at in range(size):
            maxima[positions[at]] = max(maxima[positions[at]], beliefs[start + at])
        for at in range(0 if maximise else size):
            if beliefs[start + at] > -np.inf:
                sums[positions[at]] += np.exp(beliefs[start + at] - maxima[positions[at]])
        peak = -np.inf
        for at in range(width):
            if sums[at] > 1:
                maxima[at] += np.log(sums[at])
            peak = max(peak, maxima[at])
        for at in range(width):
            old = beliefs[separator_start + at]
            if maxima[at] == -np.inf or old == -np.inf:
                new = step = -np.inf
            else:
                new = (maxima[at] - peak + old) / 2 if damped else maxima[at] - peak
                step = new - old
            if damped:
                change = max(change, abs(np.exp(new) - np.exp(old)))
            beliefs[separator_start + at], maxima[at] = new, step
        target = layout.schedule[message, 2]
        _project(layout, target, separator, positions)
        for at in range(bounds[target + 1] - bounds[target]):
            beliefs[bounds[target] + at] += maxima[positions[at]]
    return change


@kernel
def calibrate(
    layout: Layout,
    potentials: Floats,
    row: Ints,
    maximise: bool,
    sweeps: int,
    beliefs: Floats,
    workspace: MessageWorkspace,
) -> bool:
    """Pass messages until the beliefs agree, and return whether they converged.

    Args:
        potentials: The log potentials of the first tables.
        row: The value of each variable, or -1 if it is unknown.
        maximise: True for max-product, and false for sum-product.
        sweeps: The most sweeps. A tree needs one. With more, messages are damped, since they can
            oscillate around a loop.
        beliefs: Receives the log beliefs of all tables.
    """
    for at in range(len(beliefs)):
        beliefs[at] = potentials[at] if at < len(potentials) else 0.0
    for variable in range(len(row)):
        for value in range(layout.sizes[variable] if row[variable] >= 0 else 0):
            if value != row[variable]:
                beliefs[layout.bounds[variable] + value] = -np.inf
    for _ in range(sweeps):
        if _sweep(layout, beliefs, maximise, sweeps > 1, workspace) < 1e-9:
            return True
    return False


@kernel
def log_partition(layout: Layout, beliefs: Floats, marginals: Floats) -> float:
    """Compute log Z from calibrated beliefs. It is exact on a tree, and otherwise Bethe's estimate.

    `marginals` receives the probabilities of as many of the first tables as it has room for.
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
    """Give each variable in turn the value with the highest sum of its tables and its noise.

    Args:
        tables: The log beliefs or log potentials to sum.
        order: The variables to assign.
        sources: The tables to sum for each variable, end to end.
        source_bounds: Where each variable's sources start, and where the last one's end.
        noise: A number for each value of each variable. Gumbel noise makes the choice a sample.
        row: The current value of every variable, which is updated in place.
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
