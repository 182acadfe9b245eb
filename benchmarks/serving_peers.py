"""The index's speed against ScaNN's, Faiss's and TFRS's, on the same distinct vectors.

Each peer is tuned on the measured queries to the recall of partrec, which was tuned on others.
A peer returns K vectors, whose parts count for it. partrec's time includes listing the parts.
ScaNN needs the package `scann`, release 1.4.0, which is not a dependency of the project.
"""

import bisect
import itertools
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.harness import print_table
from benchmarks.serving_search import ExactSearch, K
from benchmarks.serving_workload import Workload

_QUERY_COUNT, _BATCH_SIZE = 1024, 256  # `batch` retrieves for 256 instances at a time
_PASS_COUNT, _TRIAL_PASS_COUNT = 7, 3
_MAX_NPROBE = 512
_SCANN_RERANK_COUNTS = (150, 100, 70, 45, 30, 20)
_SCANN_ANISOTROPY = 0.2  # the threshold that its authors recommend for unit vectors
_HEADERS = ["Search", "Recall", "One at a time", "partrec's times", "In batches", "partrec's times"]


class Contender(NamedTuple):
    name: str
    recall: float
    search: Callable[[np.ndarray], object]
    search_batch: Callable[[np.ndarray], object]


class Comparison:
    def __init__(self, workspace: Path) -> None:
        workload = Workload(workspace)
        exact, index = ExactSearch(workload, _QUERY_COUNT), workload.model.bundle.index
        if index.is_exact:
            raise SystemExit("The comparison needs more parts than index.exact_up_to.")
        self.vectors, self.queries = exact.vectors, exact.query_vectors
        self._member_counts = np.bincount(exact.vector_indices)
        self._thresholds = exact.compute_unfiltered_thresholds()[:, None]
        single_results = [index.search_top_k(query, K) for query in self.queries]
        recall = min(
            np.mean(np.array([scores for _, scores in results]) >= self._thresholds)
            for results in (single_results, index.search_batch(self.queries, K))
        )
        searches = partial(index.search_top_k, count=K), partial(index.search_batch, count=K)
        self.partrec = Contender("partrec", float(recall), *searches)

    def compute_recall(self, indices: np.ndarray) -> float:
        """`indices` is [queries, K], and may be padded with any value."""
        is_valid = (indices >= 0) & (indices < len(self.vectors))
        indices = indices * is_valid
        scores = np.einsum("qkd,qd->qk", self.vectors[indices], self.queries)
        hit_counts = self._member_counts[indices] * (is_valid & (scores >= self._thresholds))
        return float(hit_counts.sum(axis=1).clip(0, K).mean() / K)

    def find_nprobe(self, search_batch: Callable[[np.ndarray, int], np.ndarray]) -> int | None:
        """The lowest with partrec's recall, or None if _MAX_NPROBE does not reach it."""

        def is_sufficient(nprobe: int) -> bool:
            return self.compute_recall(search_batch(self.queries, nprobe)) >= self.partrec.recall

        limits = (1 << exponent for exponent in range(4, _MAX_NPROBE.bit_length()))
        if (limit := next(filter(is_sufficient, limits), None)) is None:
            return None
        return bisect.bisect_left(range(limit), True, lo=1, key=is_sufficient)

    def measure_rates(self, contenders: Sequence[Contender], pass_count: int) -> np.ndarray:
        """[contenders, 2]: queries per second of thread CPU time, singly and in batches.

        Passes alternate between the contenders, and the fastest of each counts.
        """
        batches = np.split(self.queries, _QUERY_COUNT // _BATCH_SIZE)
        jobs = [
            job
            for contender in contenders
            for job in ((contender.search, list(self.queries)), (contender.search_batch, batches))
        ]
        with threadpool_limits(1):
            seconds = [[_time_calls(*job) for job in jobs] for _ in range(pass_count)]
        return (_QUERY_COUNT / np.min(seconds, axis=0)).reshape(-1, 2)

    def print_rates(self, peers: Sequence[Contender]) -> np.ndarray:
        """Returns the result of `measure_rates`, with partrec's first."""
        contenders = [self.partrec, *peers]
        rates = self.measure_rates(contenders, _PASS_COUNT)
        print(f"\nQueries a second on one thread, for the top {K} parts", end="")
        print(f" among {len(self.vectors):,} distinct vectors:\n")
        rows = []
        for contender, pair in zip(contenders, rates, strict=True):
            cells = [
                (f"{rate:,.0f}", f"{own / rate:.2f}")
                for rate, own in zip(pair, rates[0], strict=True)
            ]
            rows.append((contender.name, f"{contender.recall:.4f}", *itertools.chain(*cells)))
        print_table(_HEADERS, rows)
        return rates


def report_scann(workspace: Path) -> None:
    """Needs its own process, because ScaNN 1.4.0 cannot be imported beside TensorFlow 2.12."""
    if find_spec("scann") is None:
        print("\nScaNN is not installed, so it is not measured.")
        return
    sys.modules["tensorflow"] = None  # type: ignore[assignment]
    comparison = Comparison(workspace)
    peers = []
    for leaves_per_root in (0.5, 1, 2):
        leaf_count = round(leaves_per_root * math.sqrt(len(comparison.vectors)))
        if trials := list(_tune_scann(comparison, leaf_count)):
            rates = comparison.measure_rates(trials, _TRIAL_PASS_COUNT)
            peers.append(trials[rates[:, 0].argmax()])
    if not peers:
        raise SystemExit(f"ScaNN does not reach a recall of {comparison.partrec.recall:.4f}.")
    rates = comparison.print_rates(peers)
    single, batch = rates[0] / rates[1:].max(axis=0)
    print(f"\nAgainst ScaNN's best: {single:.2f} times one at a time (target: above 1), ", end="")
    print(f"and {batch:.2f} times in batches (target: 2).")


def _tune_scann(comparison: Comparison, leaf_count: int) -> Iterator[Contender]:
    """For each number of re-scored vectors, the fewest leaves to search."""
    import scann

    searcher = (
        scann.scann_ops_pybind.builder(comparison.vectors, K, "dot_product")
        .tree(leaf_count, 1, spherical=True, quantize_centroids=True)
        .score_ah(2, anisotropic_quantization_threshold=_SCANN_ANISOTROPY)
        .reorder(K)
        .build()
    )
    for count in _SCANN_RERANK_COUNTS:

        def search_batch(queries: np.ndarray, nprobe: int, count: int = count) -> np.ndarray:
            return searcher.search_batched(queries, K, count, nprobe)[0]

        if (nprobe := comparison.find_nprobe(search_batch)) is None:
            return  # a lower count cannot reach the recall either
        yield Contender(
            f"ScaNN: {leaf_count:,} leaves, {nprobe} searched, {count} re-scored",
            comparison.compute_recall(search_batch(comparison.queries, nprobe)),
            partial(searcher.search, pre_reorder_num_neighbors=count, leaves_to_search=nprobe),
            partial(search_batch, nprobe=nprobe),
        )


def report_peers(workspace: Path) -> None:
    comparison = Comparison(workspace)
    root = math.isqrt(len(comparison.vectors))
    peers = [peer for count in (root, 4 * root) for peer in _tune_faiss(comparison, count)]
    partrec_rate = comparison.print_rates(peers)[0, 0]
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        rate = pool.submit(
            _measure_brute_force, comparison.vectors, comparison.queries[:50]
        ).result()
    print(f"\nTFRS BruteForce, on every core: {rate:,.0f} queries a second; ", end="")
    print(f"partrec answers {partrec_rate / rate:,.0f} times as many.")


def _tune_faiss(comparison: Comparison, list_count: int) -> Iterator[Contender]:
    """Stock IVF indexes with one quantizer."""
    import faiss

    vectors, metric = comparison.vectors, faiss.METRIC_INNER_PRODUCT
    sample = np.random.default_rng(0).choice(vectors, 40 * list_count)
    arguments = faiss.IndexFlatIP(vectors.shape[1]), vectors.shape[1], list_count
    indexes = {
        "Flat": faiss.IndexIVFFlat(*arguments, metric),
        "SQ8": faiss.IndexIVFScalarQuantizer(*arguments, faiss.ScalarQuantizer.QT_8bit, metric),
    }
    nprobe = _MAX_NPROBE
    for encoding, index in indexes.items():
        index.train(sample)
        index.add(vectors)

        def search_batch(queries: np.ndarray, nprobe: int, index: Any = index) -> np.ndarray:
            index.nprobe = nprobe
            return index.search(queries, K)[1]

        # SQ8's rounding may never reach the recall. It then gets the probes of Flat.
        nprobe = comparison.find_nprobe(search_batch) or nprobe
        yield Contender(
            f"Faiss IVF{list_count},{encoding}, {nprobe} probes",
            comparison.compute_recall(search_batch(comparison.queries, nprobe)),
            lambda query, index=index: index.search(query[None], K),  # type: ignore[misc]
            partial(index.search, k=K),
        )


def _measure_brute_force(vectors: np.ndarray, queries: np.ndarray) -> float:
    """Queries per second of wall time, in the fastest of three passes."""
    import tensorflow as tf
    import tensorflow_recommenders as tfrs

    layer = tf.function(tfrs.layers.factorized_top_k.BruteForce(k=K).index(tf.constant(vectors)))

    def search(query: np.ndarray) -> np.ndarray:
        return layer(query[None])[1].numpy()

    return len(queries) / min(_time_calls(search, queries, time.perf_counter) for _ in range(3))


def _time_calls(
    function: Callable[[np.ndarray], object],
    arguments: Sequence[np.ndarray] | np.ndarray,
    read_clock: Callable[[], float] = time.thread_time,
) -> float:
    started = read_clock()
    for argument in arguments:
        function(argument)
    return read_clock() - started
