"""Which objects under `paths.logs` are logs. Discovery and the upload trigger must agree on it."""

import re

# `gcloud storage cp` and `gsutil cp` upload a large file as temporary objects in the destination
# bucket, and an aborted upload leaves them there. Both may put a prefix before these directories.
_COMPOSITE_UPLOAD_PART = re.compile(r"/(gcloud|gsutil)/tmp/parallel_composite_uploads/")


def is_log_name(relative_name: str) -> bool:
    """False for a hidden file, a directory placeholder or a part of a parallel composite upload.

    `relative_name` is relative to `paths.logs`, with `/` as the separator.
    """
    path = f"/{relative_name}"
    return not ("/." in path or path.endswith("/") or _COMPOSITE_UPLOAD_PART.search(path))
