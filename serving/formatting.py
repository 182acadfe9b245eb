"""Parts of a response as text, for terminals and spreadsheets."""

from ..catalogue.response_types import Component, Match, Value


def format_value(value: Value | None) -> str:
    if value is None:
        return "not stated"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return value if isinstance(value, str) else f"{value:.15g}"


def format_differences(match: Match) -> str:
    """Such as `Voltage Rating: 25V → 50V; Tolerance: ±10% → not stated`."""
    return "; ".join(
        f"{difference.name}: {format_value(difference.original)} → {format_value(difference.value)}"
        for difference in match.differences
    )


def format_part(part: Component) -> str:
    """Such as `CC0603KRX7R9BB104 (YAGEO, C14663)`."""
    details = ", ".join(filter(None, (part.maker, part.componentId)))
    return f"{part.componentNumber} ({details})" if part.componentNumber else details
