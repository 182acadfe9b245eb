import re

import pytest

from partrec.catalogue.request_values import RequestError
from partrec.core.recommendation_ids import KIND_CODES, RECOMMENDATION_ID_PATTERN, RequestKind


@pytest.mark.parametrize(
    ("instance", "expected_kind"),
    [
        ({}, RequestKind.RECOMMENDATION),
        ({"similar_to": "unknown"}, RequestKind.ALTERNATIVES),
        ({"viewed_with": "unknown"}, RequestKind.VIEWED_WITH),
        ({"query": "diode"}, RequestKind.SEARCH),
        ({"candidates": []}, RequestKind.SORTING),
    ],
)
def test_id_names_the_version_kind_and_placement(exact, instance, expected_kind):
    recommendation_id = exact.predict(instance | {"placement": "home-top_2"}).recommendation_id
    groups = re.match(RECOMMENDATION_ID_PATTERN, recommendation_id).groups()
    assert groups == (exact.info.version, KIND_CODES[expected_kind], None, None, "home-top_2")
    assert not re.match(RECOMMENDATION_ID_PATTERN, recommendation_id[:-1])


def test_equal_requests_get_distinct_ids_and_kinds_have_distinct_codes(exact):
    predictions = exact.predict_many([{"session_id": "s1"}] * 100)
    assert len({prediction.recommendation_id for prediction in predictions}) == 100
    assert len(set(KIND_CODES.values())) == len(RequestKind)


@pytest.mark.parametrize("placement", ["", "a.b", "jo@example.com", "home\n", "x" * 33])
def test_placement_that_could_corrupt_the_id_is_rejected(exact, placement):
    with pytest.raises(RequestError, match="placement"):
        exact.predict({"placement": placement})
