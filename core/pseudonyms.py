"""The pseudonymization key, and the keyed hashes that it computes."""

import base64
import hashlib
import os
import secrets
from binascii import b2a_base64
from collections.abc import Iterable

from . import storage
from .errors import SettingsError
from .gcp import secret_manager

KEY_BYTES = 32
# Two de-identifiers are considered equivalent if they give this text the same pseudonym.
SAMPLE_TEXT = "Zoë 1-206-555-0123"
_SHA256_BLOCK_BYTES = 64


class Key:
    """Computes pseudonyms as Cloud DLP does: base64(HMAC-SHA-256(key, value))."""

    def __init__(self, secret: bytes) -> None:
        self.secret = secret
        # RFC 2104, with the two padded keys hashed once: twice as fast as hmac.digest.
        padded = secret.ljust(_SHA256_BLOCK_BYTES, b"\0")
        self._inner = hashlib.sha256(bytes(byte ^ 0x36 for byte in padded))
        self._outer = hashlib.sha256(bytes(byte ^ 0x5C for byte in padded))

    @classmethod
    def load(cls, uri: str) -> "Key":
        """Read the key from a file, or from secretmanager://projects/PROJECT/secrets/NAME."""
        try:
            secret = base64.b64decode(_read_key_bytes(uri))
        except FileNotFoundError:
            raise SettingsError(
                f"There is no key at {uri}; restore it, or run `partrec init` in a new workspace."
            ) from None
        except ValueError:
            secret = b""
        if len(secret) != KEY_BYTES:
            raise SettingsError(f"{uri} is not {KEY_BYTES} bytes in base64; restore the key.")
        return cls(secret)

    @staticmethod
    def exists(uri: str) -> bool:
        try:
            _read_key_bytes(uri)
        except FileNotFoundError:
            return False
        return True

    @staticmethod
    def create(uri: str) -> None:
        """Write a random key that only its owner can read. Raises FileExistsError if one exists."""
        text = b2a_base64(secrets.token_bytes(KEY_BYTES))
        if secret_manager.is_secret_uri(uri):
            secret_manager.create_secret(uri, text)
            return
        with storage.open_writer(uri, exclusive=True) as file:
            os.fchmod(file.fileno(), 0o600)
            file.write(text)

    @property
    def fingerprint(self) -> str:
        """Identifies the key without revealing it."""
        return hashlib.blake2s(b"fingerprint", key=self.secret, digest_size=8).hexdigest()

    @property
    def pseudonym_sample(self) -> str:
        return self.pseudonymize(SAMPLE_TEXT)

    def require_fingerprint(self, fingerprint: str, subject: str) -> None:
        """Raise SettingsError if `fingerprint`, stored in `subject`, is that of a different key."""
        if fingerprint != self.fingerprint:
            raise SettingsError(
                f"The {subject} was made with key {fingerprint}, "
                f"but the current key is {self.fingerprint}; "
                "restore the original key, or start a new workspace."
            )

    def pseudonymize(self, value: str) -> str:
        return self.pseudonymize_all([value.encode()])[0].decode()

    def pseudonymize_all(self, values: Iterable[bytes]) -> list[bytes]:
        copy_inner, copy_outer = self._inner.copy, self._outer.copy
        pseudonyms = []
        for value in values:
            inner, outer = copy_inner(), copy_outer()
            inner.update(value)
            outer.update(inner.digest())
            pseudonyms.append(b2a_base64(outer.digest(), newline=False))
        return pseudonyms

    def encrypt_blocks(self, blocks: bytes) -> bytes:
        """Encrypt each 16-byte block independently (AES-ECB, a keyed permutation).

        Without the key, an encrypted digest cannot be used to confirm a guess at its input.
        """
        from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

        subkey = hashlib.blake2s(b"blinding", key=self.secret).digest()
        return Cipher(algorithms.AES(subkey), modes.ECB()).encryptor().update(blocks)


def require_same_pseudonyms(stored_sample: str, sample: str) -> None:
    """Raise SettingsError if new pseudonyms would not match stored events and tombstones."""
    if stored_sample not in ("", sample):
        raise SettingsError(
            "The configured de-identifier does not reproduce the warehouse's pseudonyms; "
            "set privacy.deidentifier back, or start a new workspace."
        )


def _read_key_bytes(uri: str) -> bytes:
    if secret_manager.is_secret_uri(uri):
        return secret_manager.read_secret(uri)
    return storage.read_bytes(uri)
