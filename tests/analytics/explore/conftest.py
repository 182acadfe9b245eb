import pytest

from tests.recommender.synthetic_catalogue import SyntheticCatalogue


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    dataset = SyntheticCatalogue.generate(item_count=100, visitor_count=20)
    return dataset.build_bundle(tmp_path_factory.mktemp("bundle"))
