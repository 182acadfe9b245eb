"""The JSON of a manifest. Its first line holds the header, so that it can be read on its own."""

import re

import msgspec

from ..core import format_versions
from ..core.checksums import append_json_checksum, has_valid_json_checksum, hash_bytes
from .manifest import FORMAT, ManifestHeader, WarehouseManifest

_HEADER_LINE = re.compile(rb'(\{.*),"header_checksum":"([0-9a-f]{32})",\n')


def encode_manifest(manifest: WarehouseManifest) -> bytes:
    header = msgspec.json.encode(
        ManifestHeader(*(getattr(manifest, name) for name in ManifestHeader.__struct_fields__))
    )
    other_members = msgspec.json.encode(manifest)[len(header) :]  # inherited fields come first
    return append_json_checksum(
        b'%b,"header_checksum":"%b",\n%b'
        % (header[:-1], hash_bytes(header).encode(), other_members)
    )


def decode_header(first_line: bytes) -> ManifestHeader | None:
    """None if the line is corrupt or in format 1."""
    match = _HEADER_LINE.fullmatch(first_line)
    if not match or hash_bytes(content := match[1] + b"}") != match[2].decode():
        return None
    return format_versions.decode_versioned_json(content, ManifestHeader, FORMAT, "The warehouse")


def decode_manifest(content: bytes) -> WarehouseManifest | None:
    """None if `content` is corrupt. Format 1 is converted to the current format."""
    try:
        manifest = format_versions.decode_versioned_json(
            content, WarehouseManifest, FORMAT, "The warehouse"
        )
    except format_versions.CorruptDataError:
        return None
    if manifest.format == 1:
        manifest.format = FORMAT
        manifest.add_pending_days(shard.day for shard in manifest.shards)
        return manifest
    return manifest if has_valid_json_checksum(content) else None
