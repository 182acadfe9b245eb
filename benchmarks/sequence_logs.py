"""Writes public interaction sequences as a site's daily logs and catalogue.

The visitors, their items and the order are real. The public files have no times, so these are
generated. Neither a time nor a part number reveals an item's id, which the files assign in order of
first appearance, and there is no search text.
"""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from ipaddress import IPv4Address
from pathlib import Path

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from partrec.recommender.model.features import FEATURE_COLUMNS

_START_TIME = np.datetime64("2023-05-01T00:00:00")
_PERIOD_SECONDS = 14 * 86_400 - 7_200  # the last session ends on the 14th day
_VIEW_INTERVAL_SECONDS = 30
_USER_SESSION_LENGTH = 3
_FIRST_ADDRESS = IPv4Address("10.0.0.1")


def build_catalogue(item_ids: Sequence[str], attributes: Mapping[str, Sequence[int]]) -> pa.Table:
    """An item's first attribute is its maker, and the others are its family path."""

    def describe_item(item_id: str) -> dict[str, str | None]:
        maker, *path = [f"a{number}" for number in attributes.get(item_id, ())] or [None]
        return {
            "componentId": item_id,
            "componentNumber": f"PN{xxh3_64_hexdigest(item_id).upper()}",
            "maker": maker,
            "family": path[-1] if path else None,
            "familyPath": "/".join(path) or None,
        }

    schema = pa.schema(dict.fromkeys(("componentId", *FEATURE_COLUMNS), pa.string()))
    return pa.Table.from_pylist(list(map(describe_item, item_ids)), schema)


def write_logs(directory: Path, sequences: Sequence[Sequence[str]], *, signed_in: bool) -> None:
    """Write `logs/web/DATE.json`. Sequence i is user i + 1, or else the ith anonymous session."""
    rng = np.random.default_rng(0)
    lines_by_date = defaultdict(list)
    for visitor, item_ids in enumerate(sequences):
        positions = np.arange(len(item_ids))
        if signed_in:
            sessions = positions // _USER_SESSION_LENGTH
            starts = np.sort(rng.integers(_PERIOD_SECONDS, size=sessions[-1] + 1))[sessions]
        else:
            sessions = np.zeros_like(positions)
            starts = sessions + _PERIOD_SECONDS * visitor // len(sequences)
        times = np.datetime_as_string(_START_TIME + starts + _VIEW_INTERVAL_SECONDS * positions)
        visitor_fields: dict[str, object] = {"ip": str(_FIRST_ADDRESS + visitor)}
        if signed_in:
            visitor_fields["user"] = {"userId": str(visitor + 1)}
        for item_id, session, timestamp in zip(item_ids, sessions, times.tolist(), strict=True):
            date, time = timestamp.split("T")
            event = visitor_fields | {
                "date": date,
                "time": time,
                "sessionId": f"session-{visitor}-{session}",
                "relatedComponent": {"componentId": item_id},
            }
            lines_by_date[date].append(json.dumps(event) + "\n")
    (directory / "logs/web").mkdir(parents=True)
    for date, lines in lines_by_date.items():
        (directory / f"logs/web/{date}.json").write_text("".join(lines))
