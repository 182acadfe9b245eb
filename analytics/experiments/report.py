"""Reports an experiment from the totals of its visitors, which add up by day."""

from datetime import datetime

import msgspec
import numpy as np
import pyarrow as pa

from ...core.experiments import Experiment
from ...core.recommendation_ids import CONTROL_ARM, TREATMENT_ARM
from ...core.tabular.sql import open_duckdb
from .statistics import (
    MIN_CLICKING_VISITORS,
    MIN_VISITORS,
    ArmSample,
    Comparison,
    Estimate,
    Verdict,
    compare_arms,
)

CONTROL_NAME = "live model"
_MAX_SHARED_FRACTION = 0.01  # of visitors in both arms, above which the summary warns
# `responses` has rows of the view `impressions`. A visitor is in both arms only if the site's
# requests and logs identify the visitor differently.
UNIT_TOTALS_SQL = f"""
    SELECT experiment, hash(coalesce(assignmentUnit, visitor, recommendationId)) AS unit,
        count(*) FILTER (WHERE arm = '{CONTROL_ARM}') AS control_impressions,
        count(*) FILTER (WHERE arm = '{CONTROL_ARM}' AND clicked) AS control_clicks,
        count(*) FILTER (WHERE arm = '{TREATMENT_ARM}') AS treatment_impressions,
        count(*) FILTER (WHERE arm = '{TREATMENT_ARM}' AND clicked) AS treatment_clicks,
        min(timestamp) AS first_time,
        min(timestamp) FILTER (WHERE arm = '{TREATMENT_ARM}') AS first_treatment_time
    FROM responses WHERE experiment IS NOT NULL GROUP BY ALL"""
_HISTOGRAM_QUERY = """
    SELECT *, count(*) AS visitor_count
    FROM (
        SELECT sum(control_impressions)::BIGINT AS control_impressions,
            sum(control_clicks)::BIGINT AS control_clicks,
            sum(treatment_impressions)::BIGINT AS treatment_impressions,
            sum(treatment_clicks)::BIGINT AS treatment_clicks,
            min(first_treatment_time) IS NOT DISTINCT FROM min(first_time) AS first_in_treatment
        FROM unit_totals WHERE experiment = ? GROUP BY unit
    )
    GROUP BY ALL ORDER BY ALL"""
_HISTOGRAM_COLUMN_COUNT = 6


class ArmReport(msgspec.Struct, frozen=True):
    name: str
    visitors: int
    impressions: int
    clicks: int  # impressions with at least one click
    click_rate: Estimate | None  # None while the arm has too little data


class ExperimentReport(msgspec.Struct, frozen=True):
    number: int
    treatment: str
    percent: int
    started: datetime
    stopped: datetime | None
    arms: list[ArmReport]  # the control, then the treatment
    lift: Estimate | None
    verdict: Verdict
    summary: str


def compute_histogram(number: int, unit_totals: pa.Table) -> pa.Table:
    """Count the visitors of experiment `number` by their totals over all rows of `unit_totals`."""
    with open_duckdb() as connection:
        connection.register("unit_totals", unit_totals)
        return connection.execute(_HISTOGRAM_QUERY, [number]).arrow()


def build_report(experiment: Experiment, histogram_table: pa.Table | None) -> ExperimentReport:
    """`histogram_table` is from `compute_histogram`, or None if there are no impressions."""
    histogram = np.empty((_HISTOGRAM_COLUMN_COUNT, 0), np.int64)
    if histogram_table:
        histogram = np.array([column.to_numpy() for column in histogram_table.columns], np.int64)
    first_in_treatment, counts = histogram[4:]
    control, treatment = (
        ArmSample(*(values[impressions > 0] for values in (impressions, clicks, counts)))
        for impressions, clicks in (histogram[:2], histogram[2:4])
    )
    visitor_count, treatment_count = int(counts.sum()), int(counts @ first_in_treatment)
    assigned_counts = visitor_count - treatment_count, treatment_count
    comparison = compare_arms(control, treatment, assigned_counts, experiment.percent)
    arms = [
        ArmReport(name, arm.visitor_count, arm.impression_count, arm.click_count, click_rate)
        for name, arm, click_rate in zip(
            (CONTROL_NAME, experiment.treatment_name),
            (control, treatment),
            comparison.click_rates,
            strict=True,
        )
    ]
    summary = _describe_comparison(experiment, comparison, assigned_counts)
    shared_count = control.visitor_count + treatment.visitor_count - visitor_count
    if shared_count > _MAX_SHARED_FRACTION * visitor_count:
        summary += (
            f" Both arms were shown to {shared_count / visitor_count:.1%} of the visitors, which "
            "can hide a difference; send the same user and session ids in requests as in the logs."
        )
    return ExperimentReport(
        experiment.number,
        experiment.treatment_name,
        experiment.percent,
        experiment.started,
        experiment.stopped,
        arms,
        comparison.lift,
        comparison.verdict,
        summary,
    )


def _describe_comparison(
    experiment: Experiment, comparison: Comparison, assigned_counts: tuple[int, int]
) -> str:
    version = experiment.treatment_version
    name = f"version {version}" if version else experiment.treatment_name
    if comparison.verdict is Verdict.SAMPLE_RATIO_MISMATCH:
        return (
            f"The arms' sizes are off: {name} has {assigned_counts[1] / sum(assigned_counts):.1%} "
            f"of the visitors instead of {experiment.percent}%, so the click rates are not "
            "comparable. Check that the site logs both arms' impressions alike, and that it does "
            "not cache responses across visitors."
        )
    if not any(assigned_counts):
        return (
            "There is too little data to tell: no impression of this experiment has been loaded. "
            "Requests need a user_id or session_id, and the site must log what it shows."
        )
    if (lift := comparison.lift) is None:
        return (
            f"There is too little data to tell: each arm needs {MIN_VISITORS} visitors, "
            f"of whom {MIN_CLICKING_VISITORS} clicked."
        )
    conclusion = {
        Verdict.TREATMENT_WINS: f"{name[0].upper()}{name[1:]} wins",
        Verdict.CONTROL_WINS: f"The {CONTROL_NAME} wins",
        Verdict.NO_CLEAR_DIFFERENCE: "There is too little data to tell which arm is better",
    }[comparison.verdict]
    return (
        f"{conclusion}: the lift of {name} over the {CONTROL_NAME} is {lift.value:+.1%} "
        f"(95% interval {lift.low:+.1%} to {lift.high:+.1%})."
    )
