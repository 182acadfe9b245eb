"""The [requirements] section of partrec.toml."""

from typing import Annotated, Literal

from msgspec import Meta

from ..core.errors import SettingsError, suggest_name
from ..core.settings import Section

# The members of `application`. Importing them from core.events would load pyarrow at start-up.
FIELD_NAMES = ["quality", "radiationMinimum", "radiationMaximum", "typeOfSatellite"]


class RequirementRule(Section, frozen=True):
    """How the value of one `application` field becomes a filter condition."""

    target: Annotated[str, Meta(min_length=1)]  # a column or a parameter
    operator: Literal["equal", "at_least", "at_most"] = "equal"
    unit: str = ""  # of the stated number
    # The condition for each stated value, in any letter case. Other values require nothing.
    values: dict[str, bool | int | float | str | tuple[int | float | str, ...]] = {}


class RequirementSettings(Section, frozen=True):
    """The mission requirements that filter a known user's results."""

    fields: Annotated[
        dict[str, RequirementRule],
        Meta(
            description="The catalogue column or parameter for each application field: "
            '{ radiationMinimum = { target = "TID", operator = "at_least", unit = "krad" } }'
        ),
    ] = {}

    def validate_fields(self) -> None:
        """Raise SettingsError for an entry that no catalogue could make valid."""
        operators_by_target: dict[str, list[str]] = {}
        for name, rule in self.fields.items():
            if name not in FIELD_NAMES:
                raise SettingsError(
                    f"requirements.fields names {name!r}, which is not an application field; "
                    f"did you mean {suggest_name(name, FIELD_NAMES)!r}?"
                )
            operators = operators_by_target.setdefault(rule.target, [])
            operators.append(rule.operator)
            if len(operators) > 1 and sorted(operators) != ["at_least", "at_most"]:
                raise SettingsError(
                    f"requirements.fields has several entries with the target {rule.target!r}; "
                    "only one at_least and one at_most can share a target."
                )
