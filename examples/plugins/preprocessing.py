"""Drop the site's monitoring requests, and add each event's hour to the examples."""

import pyarrow as pa
import pyarrow.compute as pc


def preprocessing_fn(events: pa.Table) -> pa.Table:
    is_monitoring = pc.equal(events["origin"], "monitoring").fill_null(False)
    events = events.filter(pc.invert(is_monitoring))
    return events.append_column("hour", pc.hour(events["timestamp"]))
