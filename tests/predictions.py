"""Comparison of predictions, whose `recommendation_id` is different each time."""

import msgspec


def remove_ids(value):
    """`value` as built-in types, without any `recommendation_id` at any depth."""
    if isinstance(value, msgspec.Struct):
        value = msgspec.json.decode(msgspec.json.encode(value))
    if isinstance(value, dict):
        return {key: remove_ids(item) for key, item in value.items() if key != "recommendation_id"}
    return [remove_ids(item) for item in value] if isinstance(value, list) else value
