"""The approximate index's parts, against brute force."""

from functools import partial

import numpy as np
import pytest

from partrec.core.arrays import counts_to_offsets
from partrec.recommender.ann import quantization
from partrec.recommender.ann.builder import write_quantized_codes
from partrec.recommender.ann.ivf import TUNING_TOP_K
from partrec.recommender.ann.kmeans import BATCH_SIZE
from partrec.recommender.ann.routing import select_routing_vectors
from partrec.recommender.ann.tuning import Neighbours, find_neighbours
from partrec.recommender.model.embeddings import normalize_rows
from partrec.serving import Recommender
from tests.recommender.test_reranking import site  # noqa: F401


def sample_unit_vectors(count, dimensions, seed=0):
    return normalize_rows(np.random.default_rng(seed).standard_normal((count, dimensions), "f"))


@pytest.mark.parametrize("count", [3, 2 * BATCH_SIZE + 99])
def test_neighbours_are_exact_whatever_the_cells(count):
    vectors, queries = sample_unit_vectors(count, 8), sample_unit_vectors(7, 8, seed=1)
    cells, scores = np.arange(count) % 3, queries @ vectors.T
    neighbours = find_neighbours(partial(vectors.take, axis=0), vectors[:3], cells, queries)
    expected = np.argsort(-scores)[:, :TUNING_TOP_K]
    np.testing.assert_allclose(neighbours.min_scores, scores[range(7), expected[:, -1]], atol=1e-6)
    for query_index, indices in enumerate(expected.tolist()):
        actual = neighbours.vector_indices[neighbours.query_indices == query_index].tolist()
        assert actual in (indices, indices[:-1])


@pytest.mark.parametrize("neighbour_cell", [0, 1])
def test_routing_whitens_only_if_that_reaches_the_neighbours_sooner(neighbour_cell):
    """All vectors share axis 0. Without it, cell 1 is nearest to the query rather than cell 0."""
    centroids = np.float32([[1, 0.3, 0.3], [1, 0.1, 0], [1, -0.3, -0.3], [1, -0.1, 0]])
    centroids, cells = normalize_rows(centroids), np.arange(4000) % 4
    query = np.float32([1, 0.5, 0])
    neighbours = Neighbours(query[None], np.zeros(1), np.array([0]), np.array([neighbour_cell]))
    get_vectors = partial(centroids[cells].take, axis=0)
    routing_vectors = select_routing_vectors(get_vectors, centroids, cells, neighbours)
    assert (routing_vectors @ query).argmax() == neighbour_cell


def test_codes_have_little_error_along_their_vectors():
    vectors = sample_unit_vectors(500, 96)
    residuals = vectors * np.linspace(0.5, 0.9, len(vectors), dtype="f")[:, None]
    scales = quantization.estimate_scales(residuals)
    codes = quantization.encode_residuals(residuals, vectors, scales)
    levels = (codes[:, :, None] >> np.arange(0, 8, 2) & 3).reshape(vectors.shape)
    decoded = np.take(quantization._LEVELS, levels) * scales
    rounded = np.take(quantization._LEVELS, np.digitize(residuals / scales, [-0.9816, 0, 0.9816]))
    error, rounding_error = (
        np.abs(((values - residuals) * vectors).sum(axis=1)).mean()
        for values in (decoded, rounded * scales)
    )
    assert error < rounding_error / 2


def test_searcher_pads_its_results(tmp_path):
    vectors, offsets = sample_unit_vectors(5, 6), counts_to_offsets(np.array([5]))
    write_quantized_codes(tmp_path, partial(vectors.take, axis=0), vectors[:1] * 0, offsets)
    searcher = quantization.QuantizedCodes(tmp_path, offsets).create_searcher(4)
    for results in searcher.search(vectors[3], 8), searcher.search_batch(vectors, 8)[3]:
        assert results[0] == 3 and sorted(results) == [-1, -1, -1, 0, 1, 2, 3, 4]


@pytest.mark.parametrize("count", [1, 10, 112, 5000])
def test_batch_search_lists_the_top_items_with_exact_scores(approximate, exact, synthetic, count):
    queries, index = synthetic.vectors[::75], approximate.bundle.index
    hits = []
    for query, (rows, scores) in zip(queries, index.search_batch(queries, count), strict=True):
        assert len(set(rows)) == len(rows) <= count and (np.diff(scores) <= 0).all()
        np.testing.assert_allclose(scores, exact.bundle.index.score_items(query, rows), atol=1e-6)
        _, expected = exact.bundle.index.search_top_k(query, min(count, 10))
        hits.append(np.mean(scores[:10] >= expected[-1] - 1e-6))
        assert rows.tolist() == index.search_shortlist(query, count, None)[0].tolist()
        if count <= 10:
            assert rows.tolist() == index.search_top_k(query, count)[0].tolist()
    assert np.mean(hits) > 0.95


def test_tied_vectors_are_ordered_by_row(approximate):
    rows, _ = approximate.bundle.index.search_top_k(np.zeros(30, "f"), 10)
    assert len(rows) == 10 and (np.diff(rows) > 0).all()


def test_batches_with_a_ranker_equal_single_requests(site, tmp_path):  # noqa: F811
    model = Recommender.load(site.build_bundle(tmp_path, exact_up_to=0))
    requests = [
        request
        for history in map(site.get_history_ids, range(20))
        for request in ({"history": history}, {"viewed_with": history[0]}, {})
    ]
    for request, prediction in zip(requests, model.predict_many(requests), strict=True):
        actual, expected = (
            [part.componentId for part in each.components]
            for each in (prediction, model.predict(request))
        )
        assert actual == expected
