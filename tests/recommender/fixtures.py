import pytest

from partrec.serving import Recommender
from tests.recommender.synthetic_catalogue import KEY, SyntheticCatalogue


@pytest.fixture(scope="session")
def synthetic():
    return SyntheticCatalogue.generate(item_count=3000, visitor_count=300)


@pytest.fixture(scope="session")
def bundle(synthetic, tmp_path_factory):
    return synthetic.build_bundle(tmp_path_factory.mktemp("exact"))


@pytest.fixture(scope="session")
def later_bundles(tmp_path_factory):
    """Two more models of the same catalogue, with approximate indexes."""
    datasets = (SyntheticCatalogue.generate(3000, 300, seed) for seed in (1, 2))
    return [
        dataset.build_bundle(tmp_path_factory.mktemp("later"), exact_up_to=0)
        for dataset in datasets
    ]


@pytest.fixture(scope="session")
def exact(bundle):
    return Recommender.load(bundle, KEY)


@pytest.fixture(scope="session")
def approximate(synthetic, tmp_path_factory):
    directory = tmp_path_factory.mktemp("approximate")
    return Recommender.load(synthetic.build_bundle(directory, exact_up_to=0), KEY)


@pytest.fixture(params=["exact", "approximate"])
def recommender(request):
    return request.getfixturevalue(request.param)
