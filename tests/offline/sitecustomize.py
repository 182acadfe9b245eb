"""Rejects non-loopback connections, redirects Google's clients to the fakes, and disables fsync.

The tests import it, and add its directory to PYTHONPATH so that their subprocesses do too.
"""

import importlib.machinery
import ipaddress
import os
import sys


def _reject_remote_hosts(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    host = host.decode() if isinstance(host, bytes) else host
    try:
        address = ipaddress.ip_address(host)
        is_local = address.is_loopback or address.is_unspecified
    except ValueError:
        is_local = host in (None, "", "localhost")
    # tests/cluster lists the addresses of its own network namespaces.
    if not is_local and host not in os.environ.get("TEST_HOST_ADDRESSES", "").split():
        raise ConnectionRefusedError(f"Tests may not reach {host}.")


def _use_anonymous_credentials(module):
    def default(*_, **__):
        from google.auth.credentials import AnonymousCredentials

        return AnonymousCredentials(), None

    module.default = default


def _use_loopback_channels(module):
    def create_channel(*_, options=None, **__):
        import grpc

        return grpc.insecure_channel(os.environ.get("FAKE_GRPC_ADDRESS", "127.0.0.1:9"), options)

    module.create_channel = create_channel


class _PatchOnImport:
    """Importing these up front would slow every process that a test starts."""

    patches = {
        "google.auth": _use_anonymous_credentials,
        "google.api_core.grpc_helpers": _use_loopback_channels,
    }

    def find_spec(self, name, path, target=None):
        if name not in self.patches:
            return None
        if spec := importlib.machinery.PathFinder.find_spec(name, path):
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), self.patches[name](module))
        return spec


sys.addaudithook(_reject_remote_hosts)
sys.meta_path.insert(0, _PatchOnImport())
# It matters only after a power failure, and it makes both writing and deleting a file slow.
os.fsync = lambda file: None
