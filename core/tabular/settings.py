"""Options that every table reader shares."""

from typing import Literal

DateOrder = Literal["auto", "day_first", "month_first"]
