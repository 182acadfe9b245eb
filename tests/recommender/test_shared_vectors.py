"""Filtered approximate search where thousands of items share a vector and differ in stock."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from partrec.serving import Recommender

TEMPLATE_COUNT, COPY_COUNT = 3, 5000


@pytest.fixture(scope="module")
def catalogue(synthetic):
    """The synthetic items, then copies of a few, whose stock increases with the row."""
    original_count = len(synthetic.catalogue)
    templates = np.tile(np.arange(TEMPLATE_COUNT), COPY_COUNT)
    table = synthetic.catalogue.take(np.append(np.arange(original_count), templates))
    ids = [*synthetic.ids.tolist(), *(f"copy-{index:05}" for index in range(len(templates)))]
    table = table.set_column(table.column_names.index("componentId"), "componentId", [ids])
    table = table.select([name for name in table.column_names if name != "stock"])
    stock = np.append(np.full(original_count, 2000), np.arange(len(templates)) // TEMPLATE_COUNT)
    return table.append_column("stock", pa.array(stock))


@pytest.fixture(scope="module")
def models(synthetic, catalogue, tmp_path_factory):
    """With an exact index, and with an approximate one."""
    dataset = replace(synthetic, catalogue=catalogue)
    return [
        Recommender.load(dataset.build_bundle(tmp_path_factory.mktemp("shared"), exact_up_to=limit))
        for limit in (50_000, 0)
    ]


@pytest.mark.parametrize("bounds", [(1, None), (510, None), (4200, None), (1, 4000), (600, 3000)])
def test_stock_filter_gives_the_results_of_exact_search(models, bounds):
    for index in range(TEMPLATE_COUNT):
        request = {
            "history": [f"copy-{index:05}"],
            "filter": {"stock": {"min": bounds[0], "max": bounds[1]}},
        }
        expected, actual = (
            [component.componentId for component in model.predict(request).components]
            for model in models
        )
        assert len(expected) == 10 and actual == expected
