"""Periods of days: the calendar blocks that are stored, and the presets that end on the last day.

A day is a `date.toordinal()`, in which day 1 is a Monday.
"""

from collections.abc import Iterator
from typing import NamedTuple

BLOCK_DAYS = (28, 7, 1)  # each divides the previous one
PRESET_DAYS = (7, 28, 84)
_LENGTH_BITS = 10  # analytics.days is at most 730


class Period(NamedTuple):
    first_day: int
    last_day: int  # inclusive

    @property
    def days(self) -> range:
        return range(self.first_day, self.last_day + 1)

    @property
    def code(self) -> int:
        """An int32 that identifies the period."""
        return self.first_day << _LENGTH_BITS | len(self.days)

    def expand(self, day_count: int) -> "Period":
        return Period(self.first_day - day_count, self.last_day + day_count)

    def shift(self, day_count: int) -> "Period":
        return Period(self.first_day + day_count, self.last_day + day_count)

    def select_last(self, day_count: int) -> "Period":
        return Period(max(self.first_day, self.last_day - day_count + 1), self.last_day)


def split_into_blocks(period: Period, max_days: int = BLOCK_DAYS[0]) -> Iterator[Period]:
    """Yield the fewest calendar blocks of at most `max_days` that cover exactly `period`."""
    day = period.first_day
    while day <= period.last_day:
        limit = min(max_days, period.last_day - day + 1)
        length = next(n for n in BLOCK_DAYS if n <= limit and (day - 1) % n == 0)
        yield Period(day, day + length - 1)
        day += length


def list_presets(window: Period) -> list[Period]:
    """The presets of more than one day, shortest first. The last one is `window`."""
    return [*(window.select_last(n) for n in PRESET_DAYS if n < len(window.days)), window]


def list_comparisons(window: Period) -> list[Period]:
    """The last day, and the periods that it and the presets are compared with."""
    last_day = window.select_last(1)
    earlier = (preset.shift(-len(preset.days)) for preset in list_presets(window))
    return [x for x in (last_day, last_day.shift(-7), *earlier) if x.first_day >= window.first_day]


def list_page_periods(window: Period) -> list[Period]:
    """All periods that the page has figures for: shortest first, and then latest first."""
    blocks = (block for length in BLOCK_DAYS for block in split_into_blocks(window, length))
    periods = {*blocks, *list_presets(window), *list_comparisons(window)}
    return sorted(periods, key=lambda period: (len(period.days), -period.last_day))
