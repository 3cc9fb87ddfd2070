"""The regular steps that a set of series shares, with the seasons and the calendar that follow."""

from functools import cached_property
from typing import Literal

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.errors import DamagedModelError
from algorithms.stored import Stored

SECOND = 1_000_000
MINUTE, HOUR, DAY, WEEK = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND, 604_800 * SECOND
MAX_SEASON = 2500
"""The most steps in a season. A week of five-minute steps has 2,016."""

Unit = Literal["microsecond", "month", "number"]


class Grid(Stored, tag="time_grid"):
    """Numbers the times that lie `size` units apart. Times count from 1970, in that `unit`."""

    unit: Unit = "number"
    size: int = 1
    anchor: int = 0
    """The time of step 0."""
    slots: Ints | None = None
    """If only some steps of each week exist, such as business days, their places in the week."""
    season: int | None = None
    """The steps of a season, if the times do not imply it."""

    def steps(self, times: Ints) -> Ints:
        """Return the step that is nearest to each time, or the next one that exists."""
        nearest: Ints = (times - self.anchor + self.size // 2) // self.size
        if self.slots is None:
            return nearest
        weeks, places = np.divmod(nearest, WEEK // self.size)
        steps: Ints = weeks * len(self.slots) + np.searchsorted(self.slots, places)
        return steps

    def times(self, steps: Ints) -> Ints:
        """Return the time of each step."""
        if self.slots is not None:
            weeks, places = np.divmod(steps, len(self.slots))
            steps = weeks * (WEEK // self.size) + self.slots[places]
        times: Ints = self.anchor + steps * self.size
        return times

    @cached_property
    def seasons(self) -> list[int]:
        """The steps in each short cycle, shortest first. It is `[1]` if there is none."""
        if self.season or self.unit == "number":
            return [self.season or 1]
        if self.unit == "month":
            lengths = [12 / self.size]
        elif self.size >= WEEK:
            lengths = [52 * WEEK / self.size]
        elif self.slots is not None:
            days = np.unique((self.anchor + self.slots * self.size) // DAY % 7)
            lengths = [len(self.slots) / len(days), len(self.slots)]
        else:
            cycles = (DAY, WEEK) if self.size * MAX_SEASON >= DAY else (MINUTE, HOUR)
            lengths = [cycle / self.size for cycle in cycles]
        return sorted({int(one) for one in lengths if one % 1 == 0 and 1 < one <= MAX_SEASON}) or [
            1
        ]

    @cached_property
    def year(self) -> int:
        """For daily steps, how many there are in 52 weeks. For any others it is 0."""
        is_daily = (self.unit, self.size) == ("microsecond", DAY)
        return 52 * (7 if self.slots is None else len(self.slots)) * is_daily

    def calendar(self, steps: Ints) -> Floats:
        """Return each step's place in the year, the month, the week and the day, as columns."""
        times, parts = self.times(steps), np.zeros((len(steps), 4))
        if self.unit == "month":
            parts[:, 0] = times % 12
        elif self.unit == "number":
            parts[:, 2] = steps % self.seasons[0]
        else:
            days: Array = (times // DAY).astype("datetime64[D]")
            months = days.astype("datetime64[M]")
            if self.size >= DAY:
                parts[:, 1] = (days - months).astype(int)
                parts[:, 0] = months.astype(int) % 12 + parts[:, 1] / 31
            parts[:, 2], parts[:, 3] = (times // DAY + 3) % 7, times % DAY
        return parts

    def verify(self) -> None:
        if self.size < 1 or not 1 <= (self.season or 1) <= MAX_SEASON:
            raise DamagedModelError("Its steps or its season have no length.")
