import mmap
import re
from pathlib import Path

import pytest

from partrec.recommender.bundle.registry import Registry
from partrec.serving import Recommender
from tests.recommender.catalogue_versions import push_catalogue

SMAPS = Path("/proc/self/smaps")
NPY_HEADER_SIZE = 128
PAGE_KB = mmap.PAGESIZE // 1024


def find_nonresident_arrays(directory):
    """The non-empty arrays under `directory` that are mapped but not fully resident."""
    pattern = rf" {re.escape(str(directory))}/(\S+\.(?:npy|bin))\nSize: +(\d+).*?^Rss: +(\d+)"
    return {
        name
        for name, size_kb, resident_kb in re.findall(pattern, SMAPS.read_text(), re.S | re.M)
        if (directory / name).stat().st_size > NPY_HEADER_SIZE
        # The stride starts after the header, so it can skip a final partial page.
        and int(resident_kb) < max(int(size_kb) - PAGE_KB, PAGE_KB)
    }


@pytest.mark.skipif(not SMAPS.exists(), reason="needs Linux's /proc")
@pytest.mark.parametrize("exact_up_to", [0, 50_000], ids=["approximate", "exact"])
def test_prefaulting_makes_every_mapped_array_resident(synthetic, tmp_path, exact_up_to):
    directory = tmp_path.resolve() / "registry"
    registry = Registry(str(directory))
    registry.push(synthetic.build_bundle(tmp_path, exact_up_to=exact_up_to))
    push_catalogue(registry, synthetic.catalogue[1:], tmp_path / "catalogue")
    model = Recommender.load(directory)

    names = "\n".join(find_nonresident_arrays(directory))
    # Files that classes of core, catalogue, recommender.model and recommender.ann have mapped.
    expected = ["numbers-bytes", "parts/column-", "catalogues/", "factors/", "coviews/", "points/"]
    expected += ["popularity/", "vectors/", *([] if exact_up_to else ["cells/", "sketches.bin"])]
    assert [fragment for fragment in expected if fragment not in names] == []
    model.prefault_pages()
    nonresident = find_nonresident_arrays(directory)
    # The newer catalogue replaces the bundle's item store.
    assert nonresident == {name for name in nonresident if "/parts/" in name} != set()
