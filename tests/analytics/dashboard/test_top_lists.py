import numpy as np
import pyarrow as pa

from partrec.analytics.dashboard.top_lists import Aggregates, TopLists


def test_shortened_lists_retain_the_earlier_amount_of_a_rising_label():
    names = pa.array([f'"{index:03}"' for index in range(500)])
    earlier = 1000 - np.arange(500)
    current = np.append(earlier[:-1], 5000)
    aggregates = Aggregates(
        np.repeat([0, 1], 500),
        np.zeros(1000, int),
        np.tile(np.arange(500), 2),
        np.append(current, earlier),
        np.zeros(1000, int),
    )
    lists = TopLists(names, aggregates, segment_count=1)
    table = lists.to_table(lists.compute_trend_priorities(np.array([True, True])) >= 1)
    assert table.lengths == [61, 61]
    assert (table.names[table.labels[-1]], table.amounts[-1]) == (["499"], 501)
