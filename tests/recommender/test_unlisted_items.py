"""Requests that name an item which the logs have and no catalogue has listed."""

from dataclasses import replace

import pyarrow.compute as pc

from partrec.catalogue.served_catalogue import NO_ROW
from partrec.serving import Recommender
from tests.recommender.synthetic_catalogue import SyntheticCatalogue


def test_an_unlisted_item_is_a_signal_without_parameters_and_is_never_returned(tmp_path):
    synthetic = SyntheticCatalogue.generate(item_count=300, visitor_count=40)
    item_id, other_id = list(dict.fromkeys(synthetic.get_history_ids(1)))[:2]
    catalogue = synthetic.catalogue.filter(pc.field("componentId") != item_id)
    catalogue = catalogue.append_column("description", [["10k 1% 0603"] * len(catalogue)])
    model = Recommender.load(replace(synthetic, catalogue=catalogue).build_bundle(tmp_path))
    served = model.catalogue
    assert [served.to_catalogue_row(row) for row in served.find_rows(item_id)] == [NO_ROW]

    for fields in ({"similar_to": item_id}, {"viewed_with": item_id}, {"history": [item_id]}):
        prediction = model.predict({**fields, "explain": True, "k": 300})
        assert (prediction.source, prediction.unknown) == ("model", [])
        assert len(prediction.components) == 299
        assert not any(part.match and part.match.differences for part in prediction.components)
    assert model.predict({"similar_to": other_id}).components[0].parameters
    prediction = model.predict({"candidates": [item_id, other_id], "sort": "componentNumber"})
    assert (prediction.unknown, prediction.total) == ([item_id], 1)
