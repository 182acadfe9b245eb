"""Simulates visitors and the parts that they view.

A visitor designs one subsystem, prefers one maker, may require qualified parts and has a recurring
project. A session is a random walk. Each transition goes to a variant in the same series, an
alternative with the same value and package in another series, a series that is often used with the
current one, a random series, or a new search. A visitor may also compare the current part with an
alternative, and download a part's data sheet or order it.
"""

from dataclasses import dataclass

import numpy as np

from .columns import hash_to_uniform, sample_indices
from .parts import PartGenerator

VARIANT, ALTERNATIVE, COMPANION, SEARCH, RANDOM_JUMP, COMPARE, DOWNLOAD, ORDER = range(8)
_TRANSITION_PROBABILITIES = (0.25, 0.18, 0.19, 0.27, 0.04, 0.03, 0.03, 0.01)
_PROBABILITIES_AFTER_COMPARISON = (0.05, 0.1, 0.1, 0.15, 0, 0, 0.4, 0.2)
MAX_SESSIONS_PER_DAY = 1 << 32  # each day has a range of session ids, so days are independent
_SIGNED_IN_FRACTION = 0.22
_NO_CLICK_FRACTION = 0.12  # of searches
_MAX_SESSION_LENGTH = 40
_COMPANION_COUNT = 4
_ALTERNATIVE_SERIES_COUNT = 6  # the series in which a visitor looks for an alternative


@dataclass(frozen=True)
class Visits:
    """One element per event. A session's events are contiguous and in order."""

    session: np.ndarray
    visitor: np.ndarray  # below VisitorModel.member_count if signed in
    step: np.ndarray  # 0 for a session's first event
    transition: np.ndarray
    original: np.ndarray  # a part index, or -1 for none
    target: np.ndarray  # the index of the part that the visitor searched for, compared or selected
    clicked: np.ndarray  # whether the visitor opened, downloaded or ordered `target`

    @property
    def event_keys(self) -> np.ndarray:
        """Unique across days."""
        return self.session * 64 + self.step


def _sample_transitions(step: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Return `Visits.transition` and `Visits.clicked`."""
    uniforms, click_uniforms = rng.random((2, len(step)))
    transition = np.where(step == 0, SEARCH, sample_indices(_TRANSITION_PROBABILITIES, uniforms))
    follows_comparison = (step > 0) & np.roll(transition == COMPARE, 1)
    transition[follows_comparison] = sample_indices(
        _PROBABILITIES_AFTER_COMPARISON, uniforms[follows_comparison]
    )
    clicked = (transition != SEARCH) | (click_uniforms > _NO_CLICK_FRACTION)
    transition[(transition == COMPARE) & ~np.roll(clicked, 1)] = ALTERNATIVE  # no part is open
    return transition, clicked & (transition != COMPARE)


class VisitorModel:
    def __init__(self, parts: PartGenerator, members: int, seed: int) -> None:
        self.member_count, self._parts, self._seed = members, parts, seed
        rng = np.random.default_rng([seed, 1])
        popularity = np.minimum(rng.pareto(1.1, len(parts.sizes)) + 0.05, len(parts.sizes) ** 0.6)
        self._cumulative_popularity = np.concatenate([[0], np.cumsum(popularity)])
        names = sorted({name for names in parts.subsystems for name in names})
        self._subsystem_family_mask = np.array(
            [[name in subsystems for subsystems in parts.subsystems] for name in names]
        )
        self._demand = np.sqrt(np.diff(self._cumulative_popularity[parts.family_starts]))
        # Demand for a third of the families rises or falls sinusoidally; the rest barely change.
        rank = np.argsort(np.argsort(-self._demand))
        self._trend_amplitude = np.where(rank % 3 == 1, 2.5, 0.15)
        self._trend_phase = rank % 2 * np.pi - rng.uniform(0.4, 0.9, len(rank))

        subsystem = (
            self._subsystem_family_mask * rng.random(self._subsystem_family_mask.shape)
        ).argmax(axis=0)[parts.family]
        subsystem = np.repeat(subsystem, _COMPANION_COUNT)
        family = self._sample_families(subsystem, self._demand, rng.random(len(subsystem)))
        self._companions = self._sample_series(family, rng.random(len(family))).reshape(
            -1, _COMPANION_COUNT
        )

    def needs_qualified(self, visitors: np.ndarray) -> np.ndarray:
        return hash_to_uniform(visitors, self._seed, "quality") < 0.55

    def simulate_visits(
        self, day: int, events: int, first_session: int, rng: np.random.Generator
    ) -> Visits:
        """Return exactly `events` events, in sessions numbered from `first_session`."""
        lengths = (
            np.minimum(rng.lognormal(1.15, 0.85, events), _MAX_SESSION_LENGTH - 1).astype(int) + 1
        )
        ends = np.cumsum(lengths)
        ends = np.append(ends[ends < events], events)
        lengths = np.diff(ends, prepend=0)
        sessions = first_session + np.arange(len(ends))
        member = (rng.random(len(ends)) ** 2 * self.member_count).astype(int)
        visitors = np.where(
            rng.random(len(ends)) < _SIGNED_IN_FRACTION, member, self.member_count + sessions
        )

        step = np.arange(events) - np.repeat(ends - lengths, lengths)
        transition, clicked = _sample_transitions(step, rng)
        visits = Visits(
            session=np.repeat(sessions, lengths),
            visitor=np.repeat(visitors, lengths),
            step=step,
            transition=transition,
            original=np.full(events, -1),
            target=np.zeros(events, int),
            clicked=clicked,
        )
        self._simulate_transitions(
            visits, self._sample_searched_series(visits.visitor, day, rng), rng
        )
        return visits

    def _simulate_transitions(
        self, visits: Visits, searched_series: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Fill in the parts, advancing all sessions one step at a time."""
        requires_qualified = self.needs_qualified(visits.visitor)
        events = np.flatnonzero(visits.step == 0)
        visits.target[events] = self._sample_variants(
            searched_series[events], visits.original[events], requires_qualified[events], rng
        )
        for step in range(1, visits.step.max() + 1):
            events = np.flatnonzero(visits.step == step)
            transition, current = visits.transition[events], visits.target[events - 1]
            original = np.where(visits.clicked[events - 1], current, visits.original[events - 1])
            # A comparison ends with the alternative if that is in stock.
            rejected = (visits.transition[events - 1] == COMPARE) & (
                self._parts.get_stock(current) == 0
            )
            current = np.where(rejected, original, current)

            series = self._sample_next_series(current, transition, searched_series[events], rng)
            target = self._sample_variants(series, original, requires_qualified[events], rng)
            rows = np.flatnonzero((transition == ALTERNATIVE) | (transition == COMPARE))
            alternatives = self._sample_alternatives(
                current[rows], requires_qualified[events[rows]], rng
            )
            target[rows] = np.where(alternatives < 0, target[rows], alternatives)
            # A page has no link to itself; the next index is a similar part.
            target = (target + ((target == original) & (transition != SEARCH))) % self._parts.count
            visits.original[events] = original
            visits.target[events] = np.where(transition >= DOWNLOAD, current, target)

    def _sample_next_series(
        self,
        part_indices: np.ndarray,
        transition: np.ndarray,
        searched_series: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        parts, count = self._parts, len(part_indices)
        series = parts.get_series_indices(part_indices)
        competitor = self._sample_series(parts.family[series], rng.random(count))
        options = {
            ALTERNATIVE: competitor,
            COMPARE: competitor,
            COMPANION: self._companions[series, sample_indices([8, 4, 2, 1], rng.random(count))],
            SEARCH: searched_series,
            RANDOM_JUMP: rng.integers(len(parts.sizes), size=count),
        }
        return np.select([transition == key for key in options], list(options.values()), series)

    def _sample_variants(
        self,
        series: np.ndarray,
        originals: np.ndarray,
        requires_qualified: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Sample a part of each series, and once more if it is the original or is not eligible."""
        parts = self._parts
        offsets = (rng.random((2, len(series))) ** 2.5 * parts.sizes[series]).astype(int)
        first, second = parts.starts[series] + offsets
        needs_resample = (first == originals) | requires_qualified & ~parts.is_qualified(first)
        return np.where(needs_resample, second, first)

    def _sample_alternatives(
        self, part_indices: np.ndarray, requires_qualified: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return another series' part with each part's value and package, or -1 if none is seen."""
        parts = self._parts
        originals = parts.decode_variants(part_indices)
        series = self._sample_series(
            parts.family[originals.series],
            rng.random((_ALTERNATIVE_SERIES_COUNT, len(part_indices))),
        )
        counterparts = np.where(
            series == originals.series, -1, parts.find_counterparts(originals, series)
        )
        exists = counterparts >= 0
        is_eligible = ~requires_qualified | parts.is_qualified(np.maximum(counterparts, 0))
        return counterparts[
            (exists * (1 + is_eligible)).argmax(axis=0), np.arange(len(part_indices))
        ]

    def _sample_searched_series(
        self, visitors: np.ndarray, day: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Sample each visitor's search target: a project's series, or one weighted by demand."""
        seed, count = self._seed, len(visitors)
        subsystem = sample_indices(
            self._subsystem_family_mask @ self._demand, hash_to_uniform(visitors, seed, "subsystem")
        )
        demand = self._demand * np.exp(
            self._trend_amplitude * (np.sin(day / 8 + self._trend_phase) - 0.3)
        )
        family = self._sample_families(subsystem, demand, rng.random(count))
        first, second = (self._sample_series(family, rng.random(count)) for _ in range(2))
        maker_uniform = hash_to_uniform(visitors, seed, "maker")
        preferred_maker = self._parts.maker[(maker_uniform * len(self._parts.maker)).astype(int)]
        browsed = np.where(self._parts.maker[second] == preferred_maker, second, first)

        project_key = visitors * 3 + rng.integers(3, size=count)
        family = self._sample_families(
            subsystem, self._demand, hash_to_uniform(project_key, seed, "project family")
        )
        project = self._sample_series(family, hash_to_uniform(project_key, seed, "project series"))
        return np.where(rng.random(count) < 0.35, project, browsed)

    def _sample_families(
        self, subsystem: np.ndarray, demand: np.ndarray, uniforms: np.ndarray
    ) -> np.ndarray:
        weights = (self._subsystem_family_mask + 0.01) * demand
        probabilities = weights / weights.sum(axis=1, keepdims=True)
        return sample_indices(
            probabilities.ravel(), (subsystem + uniforms) / len(probabilities)
        ) % len(demand)

    def _sample_series(self, family: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        """Sample a series of each family, in proportion to popularity."""
        cumulative, starts = self._cumulative_popularity, self._parts.family_starts
        low, high = cumulative[starts[family]], cumulative[starts[family + 1]]
        return np.searchsorted(cumulative[1:-1], low + uniforms * (high - low), side="right")
