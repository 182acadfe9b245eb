"""Shared by the tests of experiments."""

import itertools

from partrec.recommender.bundle.manifest import BundleManifest


def find_session_id(experiment, arm):
    return next(f"s{n}" for n in itertools.count() if experiment.assign_arm(f"s{n}") == arm)


def get_arm(prediction):
    """The experiment's number and arm, such as "1b"."""
    return prediction.recommendation_id.split(".")[2]


def list_ids(prediction):
    return [component.componentId for component in prediction.components]


def read_version(bundle):
    return BundleManifest.read(str(bundle)).info.version
