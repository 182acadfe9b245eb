"""An A/B test between the live model and a treatment, and its assignment of visitors to arms."""

import hashlib
from datetime import datetime

import msgspec

from .recommendation_ids import CONTROL_ARM, TREATMENT_ARM

POPULARITY = "popularity"


class Experiment(msgspec.Struct, frozen=True):
    number: int  # from 1, and never reused in a registry
    treatment_version: str | None  # None for popularity
    percent: int  # of visitors, in the treatment arm
    salt: str  # random, so that the assignments of two experiments are independent
    started: datetime
    stopped: datetime | None = None

    @property
    def treatment_name(self) -> str:
        return self.treatment_version or POPULARITY

    def assign_arm(self, unit: str) -> str:
        """`unit` is a user's pseudonym or a session id.

        Replicas of different releases must agree, so this function must never change.
        """
        message = f"{self.salt}:{unit}".encode(errors="surrogatepass")
        bucket = int.from_bytes(hashlib.blake2b(message, digest_size=8).digest(), "big") % 100
        return TREATMENT_ARM if bucket < self.percent else CONTROL_ARM

    def format_arm(self, arm: str) -> str:
        """The experiment's field of a `recommendation_id`."""
        return f"{self.number}{arm}"
