"""The pipeline, the index and the server at scale, on a generated site.

    python -m benchmarks.serving --parts 15000000 --workspace DIR --only pipeline
    python -m benchmarks.serving --workspace DIR --only scann

A workspace that already has a model is measured as it is, unless `--only` names `pipeline`, which
then adds another day.
"""

import argparse
import multiprocessing
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import serving_http, serving_peers, serving_pipeline, serving_search
from benchmarks.harness import describe_hardware

_SECTIONS = {
    "recall": serving_search.report_recall,
    "http": serving_http.report_http,
    "peers": serving_peers.report_peers,
    "scann": serving_peers.report_scann,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", type=int, default=100_000)
    parser.add_argument("--events", type=int, help="two for every three parts by default")
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--workspace", type=Path, help="retained afterwards; temporary by default")
    parser.add_argument(
        "--only", nargs="*", choices=["pipeline", *_SECTIONS], default=list(_SECTIONS)
    )
    options = parser.parse_args()
    print(f"On {describe_hardware()}.", flush=True)
    with tempfile.TemporaryDirectory() as temp_directory:
        workspace = (options.workspace or Path(temp_directory)).resolve()
        sections = {name: _SECTIONS[name] for name in options.only if name != "pipeline"}
        if not (workspace / "data/registry").exists():
            events = options.events or options.parts * 2 // 3
            site = {"parts": options.parts, "events": events, "days": options.days}
            sections = {"pipeline": partial(serving_pipeline.report_pipeline, **site), **sections}
        elif "pipeline" in options.only:
            sections = {"pipeline": serving_pipeline.report_next_day, **sections}
        failed = [
            name for name, section in sections.items() if not _run_in_process(section, workspace)
        ]
    if failed:
        raise SystemExit(f"Failed: {', '.join(failed)}")


def _run_in_process(section: Callable[[Path], None], workspace: Path) -> bool:
    """Return whether `section` succeeded. The process isolates its memory and its failure."""
    process = multiprocessing.get_context("spawn").Process(target=section, args=[workspace])
    process.start()
    process.join()
    return process.exitcode == 0


if __name__ == "__main__":
    main()
