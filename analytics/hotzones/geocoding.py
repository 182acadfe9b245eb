"""Geocodes addresses with a Nominatim server through GeoPy, and caches every result."""

import logging
from collections.abc import Callable, Sequence
from importlib.metadata import version

import msgspec
import numpy as np

from ...core import storage
from ...core.errors import DataError, SettingsError
from ...core.report import format_count
from .settings import GeolocationSettings

Coordinates = tuple[float, float] | None  # None if the server has no match
CoordinatesByAddress = dict[str, Coordinates]

_TIMEOUT_SECONDS = 30
_SAVE_INTERVAL = 50  # lookups, which bounds the loss if the process is killed
_RETRY_DELAY_FACTOR = 5

log = logging.getLogger(__name__)


def geocode_addresses(
    addresses: Sequence[str], settings: GeolocationSettings, cache_uri: str
) -> np.ndarray:
    """Return [addresses, 2] latitudes and longitudes, with NaN for addresses without a match."""
    cache = _read_cache(cache_uri)
    coordinates = cache.setdefault(settings.geocoder.rstrip("/"), {})
    keys = [" ".join(address.split()).casefold() for address in addresses]
    uncached = dict[str, str]()
    for key, address in zip(keys, addresses, strict=True):
        if key not in coordinates:
            uncached.setdefault(key, address)
    if len(uncached) > settings.max_lookups:
        raise SettingsError(
            f"Geocoding would take {format_count(len(uncached), 'lookup')}; "
            "provide coordinates or FIPS codes, "
            f"or raise places.max_lookups from {settings.max_lookups:,} if the server allows it."
        )
    if uncached:
        log.warning("Sending %s to %s.", format_count(len(uncached), "lookup"), settings.geocoder)
        geocode_address = _create_geocoder(settings)
        try:
            for lookup_count, (key, address) in enumerate(uncached.items(), 1):
                coordinates[key] = geocode_address(address)
                if lookup_count % _SAVE_INTERVAL == 0:
                    storage.write_json(cache_uri, cache)
        finally:
            storage.write_json(cache_uri, cache)
    return np.array([coordinates[key] or (np.nan, np.nan) for key in keys]).reshape(-1, 2)


def _read_cache(cache_uri: str) -> dict[str, CoordinatesByAddress]:
    try:
        return storage.read_json(cache_uri, dict[str, CoordinatesByAddress])
    except FileNotFoundError:
        return {}
    except msgspec.DecodeError:
        raise DataError(
            f"{cache_uri} is not a geocoding cache; move it or set places.cache."
        ) from None


def _create_geocoder(settings: GeolocationSettings) -> Callable[[str], Coordinates]:
    from geopy.exc import GeopyError
    from geopy.extra.rate_limiter import RateLimiter
    from geopy.geocoders import Nominatim

    # GeoPy's warnings and errors include the address, which may be personal data.
    logging.getLogger("geopy").setLevel(logging.CRITICAL)
    scheme, _, domain = settings.geocoder.partition("://")
    user_agent = f"partrec/{version('partrec')}"
    server = Nominatim(
        scheme=scheme, domain=domain, user_agent=user_agent, timeout=_TIMEOUT_SECONDS
    )
    geocode_with_retry = RateLimiter(
        server.geocode,
        min_delay_seconds=settings.seconds_between_lookups,
        error_wait_seconds=_RETRY_DELAY_FACTOR * settings.seconds_between_lookups,
        swallow_exceptions=False,  # or an outage would be cached as "not found"
    )

    def geocode_address(address: str) -> Coordinates:
        try:
            match = geocode_with_retry(address)
        except GeopyError as error:
            raise DataError(
                f"The geocoder at {settings.geocoder} failed ({type(error).__name__}); "
                "completed lookups are cached, so check the server and run again."
            ) from None
        return None if match is None else (match.latitude, match.longitude)

    return geocode_address
