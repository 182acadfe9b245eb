"""Reports experiments from the daily aggregates of all days in the warehouse."""

from collections.abc import Sequence

import pyarrow as pa

from ...core.experiments import Experiment
from ..experiments.report import ExperimentReport, build_report, compute_histogram
from .attribution import UNIT_TOTALS, AttributionAggregates
from .event_counts import EventCounts
from .event_source import EventSource
from .periods import Period
from .rollups import digest_settings, read_table, write_table


def find_experiment_days(source: EventSource) -> dict[int, list[int]]:
    """By experiment number: the days that have its impressions, in ascending order."""
    if not (days := source.store.days):
        return {}
    return EventCounts(source).summarize_events(Period(days[0], days[-1])).experiment_days


def report_experiments(
    source: EventSource, experiments: Sequence[Experiment], min_visitors: int
) -> list[ExperimentReport]:
    """`min_visitors` selects the aggregates that the dashboard shares, and changes no report."""
    days = find_experiment_days(source) if experiments else {}
    aggregates = AttributionAggregates(source, min_visitors)
    return [
        build_report(x, _read_histogram(aggregates, x.number, days.get(x.number, [])))
        for x in experiments
    ]


def _read_histogram(
    aggregates: AttributionAggregates, number: int, days: list[int]
) -> pa.Table | None:
    """The histogram is stored too, so an experiment that has ended costs one small file."""
    if not days:
        return None
    store, inputs = aggregates.source.store, Period(days[0], days[-1])
    name = store.format_name(
        f"experiment{number}", inputs.expand(aggregates.context_days), digest_settings(days)
    )
    if (histogram := read_table(store, name)) is None:
        aggregates.update_days(days)
        unit_totals = pa.concat_tables(aggregates.read_days(UNIT_TOTALS, days))
        write_table(store, name, histogram := compute_histogram(number, unit_totals))
    return histogram
