"""Formats simulated visits as nested JSON events, column by column. Domains are example.com."""

import json
from collections.abc import Iterator
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.events import COMPONENT_FIELDS
from .addresses import format_ip_addresses
from .columns import (
    concat_strings,
    format_hex,
    hash_keys,
    hash_to_uniform,
    read_rows,
    sample_indices,
    select_text,
)
from .impressions import ImpressionSimulator
from .parts import PartGenerator
from .searches import sample_search_queries
from .visits import COMPARE, DOWNLOAD, ORDER, SEARCH, VisitorModel, Visits

_SITE = "https://parts.example.com"
_DAY_SECONDS = 86_400
_BATCH_SIZE = 8192
_FIRST_USER_ID = 4_100_000
# By transition.
_ORIGINS = ("variants", "alternatives", "related", "search", "catalogue", "compare", "part", "cart")
_EVENT_TYPES = {COMPARE: "compare", DOWNLOAD: "download", ORDER: "order"}  # a view states none
_SYSTEMS = {  # os, manufacturer, group, type
    ("Windows 10", "Microsoft Corporation", "Windows", "Computer"): 68,
    ("Mac OS X", "Apple Inc.", "Mac OS X", "Computer"): 10,
    ("Ubuntu", "Canonical Ltd.", "Linux", "Computer"): 9,
    ("Android Mobile", "Google Inc.", "Android", "Mobile"): 9,
    ("Android Tablet", "Google Inc.", "Android", "Tablet"): 4,
}
_BROWSERS = {  # engine, manufacturer, group, version
    ("WEBKIT", "Google Inc.", "Chrome", "113.0.0.0"): 40,
    ("WEBKIT", "Google Inc.", "Chrome", "112.0.5615.138"): 15,
    ("WEBKIT", "Microsoft Corporation", "Edge", "113.0.1774.42"): 25,
    ("GECKO", "Mozilla Foundation", "Firefox", "113.0"): 14,
    ("GECKO", "Mozilla Foundation", "Firefox", "102.11"): 6,
}
_MISSIONS = {  # type of satellite, minimum and maximum krad
    ("LEO", 10, 30): 30,
    ("LEO", 20, 50): 12,
    ("MEO", 100, 300): 5,
    ("GEO", 50, 100): 14,
    ("Deep space", 300, 1000): 3,
    ("CubeSat", "", ""): 11,
    ("", "", ""): 25,
}


def list_busiest_users(count: int) -> list[str]:
    """Return the ids of the `count` members who are likeliest to visit, in descending order."""
    return [f"U{_FIRST_USER_ID + member}" for member in range(count)]


def _format_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _format_device(system: tuple[str, ...], browser: tuple[str, ...]) -> str:
    engine, manufacturer, group, version = browser
    major, minor, *_ = version.split(".")
    details = {
        "renderingEngine": engine,
        "manufacturer": manufacturer,
        "name": f"{group} {major}",
        "majorVersion": major,
        "minorVersion": minor,
        "group": group,
        "type": "Browser",
        "version": version,
    }
    fields = dict(zip(("os", "manufacturer", "group", "type"), system, strict=True))
    return _format_json({**fields, "browser": details})


def _format_application(quality: str, satellite: str, min_krad: object, max_krad: object) -> str:
    radiation = {"radiationMinimum": min_krad, "radiationMaximum": max_krad}
    return _format_json({"quality": quality, **radiation, "typeOfSatellite": satellite})


class LogWriter:
    """Assigns times, locations, devices and URLs to visits, and formats them as JSON Lines."""

    def __init__(self, parts: PartGenerator, visitor_model: VisitorModel, seed: int) -> None:
        self._parts, self._visitor_model, self._seed = parts, visitor_model, seed
        cities = read_rows("cities.csv")
        self._city_weights = [float(city.pop("weight")) for city in cities]
        self._longitudes = np.array([float(city["longitude"]) for city in cities])
        self._locations = pa.array(
            _format_json(
                {**city, **{k: float(city[k]) for k in ("latitude", "longitude")}, "status": 200}
            )
            for city in cities
        )
        self._devices = pa.array(_format_device(s, b) for s in _SYSTEMS for b in _BROWSERS)
        self._device_weights = np.outer(list(_SYSTEMS.values()), list(_BROWSERS.values())).ravel()
        self._applications = pa.array(
            _format_application(quality, *mission)
            for mission in _MISSIONS
            for quality in ("Commercial", "", "Space", "Military")
        )
        self._time_strings = pa.array(np.arange(_DAY_SECONDS, dtype=np.int32), pa.time32("s")).cast(
            pa.string()
        )

    def format_lines(
        self,
        visits: Visits,
        day: date,
        server_count: int,
        rng: np.random.Generator,
        impressions: ImpressionSimulator | None,
    ) -> Iterator[tuple[int, memoryview]]:
        """Yield (server index, chunk of lines), in time order for each server."""
        seconds = self._sample_times(visits, rng)
        server = (hash_to_uniform(visits.session, self._seed, "server") * server_count).astype(int)
        order = np.argsort(seconds, kind="stable")
        for start in range(0, len(order), _BATCH_SIZE):
            events = order[start : start + _BATCH_SIZE]
            events = events[np.argsort(server[events], kind="stable")]
            batch = Visits(**{name: column[events] for name, column in vars(visits).items()})
            lines = self._format_events(batch, day, seconds[events], rng, impressions)
            _, offsets, text = lines.buffers()
            server_offsets = np.frombuffer(offsets, np.int32, len(events) + 1)[
                np.searchsorted(server[events], np.arange(server_count + 1))
            ]
            for server_index in range(server_count):
                yield server_index, memoryview(text)[
                    server_offsets[server_index] : server_offsets[server_index + 1]
                ]

    def _get_city_indices(self, visitors: np.ndarray) -> np.ndarray:
        return sample_indices(self._city_weights, hash_to_uniform(visitors, self._seed, "city"))

    def _sample_times(self, visits: Visits, rng: np.random.Generator) -> np.ndarray:
        """Sessions start in their city's working hours and end before midnight UTC."""
        session_starts = np.flatnonzero(visits.step == 0)
        lengths = np.diff(session_starts, append=len(visits.step))
        elapsed = np.cumsum(
            2 + np.minimum(rng.lognormal(3.5, 0.9, len(visits.step)), 900).astype(int)
        )
        elapsed -= np.repeat(elapsed[session_starts], lengths)
        longitudes = self._longitudes[self._get_city_indices(visits.visitor[session_starts])]
        hours = rng.normal(13, 3, len(session_starts)) - longitudes / 15
        starts = hours % 24 / 24 * (_DAY_SECONDS - 1 - elapsed[session_starts + lengths - 1])
        return np.repeat(starts.astype(int), lengths) + elapsed

    def _format_events(
        self,
        visits: Visits,
        day: date,
        seconds: np.ndarray,
        rng: np.random.Generator,
        impressions: ImpressionSimulator | None,
    ) -> pa.Array:
        seed, visitor, count = self._seed, visits.visitor, len(seconds)
        jsession = format_hex(
            *(hash_keys(visits.session, seed, namespace) for namespace in ("js1", "js2"))
        )
        session = pc.ascii_lower(format_hex(hash_keys(visits.session, seed, "session")))
        signed_in = visitor < self._visitor_model.member_count
        searching = visits.transition == SEARCH
        email = concat_strings("engineer", _FIRST_USER_ID + visitor, "@example.com")
        user_id = concat_strings("U", _FIRST_USER_ID + visitor)
        original, target = (
            self._parts.build_table(np.maximum(rows, 0))
            for rows in (visits.original, visits.target)
        )
        # Browsers without cookies put the session id in the URL; newsletter links, the e-mail.
        in_path = select_text(
            hash_to_uniform(visits.session, seed, "cookies") < 0.03,
            concat_strings(";jsessionid=", jsession),
        )
        from_mail = signed_in & (visits.step == 0) & (rng.random(count) < 0.1)
        in_query = select_text(
            from_mail, concat_strings("&email=", pc.replace_substring(email, "@", "%40"))
        )
        url = select_text(
            searching,
            concat_strings(
                "/search",
                in_path,
                "?q=",
                sample_search_queries(self._parts, visits.target, rng),
                in_query,
            ),
            concat_strings("/components/", original["componentId"].chunk(0), in_path),
        )
        search = format_hex(hash_keys(visits.event_keys, seed, "search"))
        mission = sample_indices(
            list(_MISSIONS.values()), hash_to_uniform(visitor, seed, "mission")
        )
        quality = 2 * self._visitor_model.needs_qualified(visitor) + (
            hash_to_uniform(visitor, seed, "level") < 0.3
        )
        positions = rng.geometric(0.35, count)
        position = select_text(searching & visits.clicked, concat_strings(positions), '""')
        device = sample_indices(self._device_weights, hash_to_uniform(visitor, seed, "device"))
        # fmt: off
        common_members = concat_strings(
            '"jsessionId":"', jsession, '","sessionId":"', session,
            f'","date":"{day}","time":"', self._time_strings.take(seconds), '"',
        )
        ip_member = concat_strings(
            ',"ip":"', format_ip_addresses(visitor, self._visitor_model.member_count, seed), '"'
        )
        user_member = concat_strings(
            ',"user":{"userId":"', select_text(signed_in, user_id),
            '","email":"', select_text(signed_in, email), '"}',
        )
        impression_lines, click_member = (
            impressions.format_impressions(
                visits, positions, concat_strings(common_members, ip_member, user_member)
            )
            if impressions else ("", "")
        )
        return concat_strings(
            impression_lines, "{", common_members,
            f',"refererURL":"{_SITE}', url,
            '","origin":"', pa.array(_ORIGINS).take(visits.transition),
            '","searchPosition":', position,
            ',"searchId":"', select_text(searching, search), '"',
            ip_member,
            ',"application":', self._applications.take(mission * 4 + quality),
            ',"geoIp":', self._locations.take(self._get_city_indices(visitor)),
            ',"device":', self._devices.take(device),
            ',"originalComponent":', _format_components(original, visits.original >= 0),
            ',"relatedComponent":', _format_components(target, visits.clicked),
            _format_event_types(visits.transition, original, target),
            click_member, user_member, "}\n",
        )
        # fmt: on


def _format_event_types(transition: np.ndarray, original: pa.Table, target: pa.Table) -> pa.Array:
    """Format the JSON members that only comparisons, downloads and orders have."""
    members = pa.array(
        f',"eventType":"{_EVENT_TYPES[index]}"' if index in _EVENT_TYPES else ""
        for index in range(len(_ORIGINS))
    )
    first_id, second_id = (parts["componentId"].chunk(0) for parts in (original, target))
    compared = concat_strings(
        ',"components":[{"componentId":"', first_id, '"},{"componentId":"', second_id, '"}]'
    )
    return concat_strings(members.take(transition), select_text(transition == COMPARE, compared))


def _format_components(parts: pa.Table, present: np.ndarray) -> pa.Array:
    """Format each part as a JSON object, with empty fields where `present` is false."""
    segments: list[str | pa.Array] = []
    for name, data_type in COMPONENT_FIELDS.items():
        quote = '"' if data_type == pa.string() else ""
        opening = "," if segments else "{"
        segments += [f'{opening}"{name}":{quote}', parts[name].chunk(0).cast(pa.string()), quote]
    return select_text(
        present, concat_strings(*segments, "}"), _format_json(dict.fromkeys(COMPONENT_FIELDS, ""))
    )
