"""Views of aggregates for Looker Studio, and links that open them."""

from urllib.parse import quote, urlencode

from ...core.people import PEOPLE_EVENTS_SQL, VISITOR_SQL

_LINKING_API = "https://lookerstudio.google.com/reporting/create"
# searchId may be unique only per visitor or per day.
_SEARCHES = f"count(DISTINCT {VISITOR_SQL} || '/' || date::TEXT || '/' || searchId) AS searches"
_CLICKS = "count(relatedComponent_componentId) AS clicks"
_WEEK = "date_trunc('week', date) AS week"

# Each view's columns and row filter. Weekly groups fall below min_visitors less often than daily.
REPORTS = {
    "report_days": (f"date, {_SEARCHES}, {_CLICKS}", "true"),
    "report_terms": (
        f"{_WEEK}, lower(searchText) AS term, {_SEARCHES}, {_CLICKS}",
        "searchId IS NOT NULL AND searchText IS NOT NULL",
    ),
    "report_parts": (
        f"""{_WEEK}, relatedComponent_componentId AS component_id,
        relatedComponent_componentNumber AS component_number, relatedComponent_maker AS maker,
        relatedComponent_family AS family, {_CLICKS}""",
        "relatedComponent_componentId IS NOT NULL",
    ),
    "report_places": (
        f"{_WEEK}, geoIp_countryCode AS country, geoIp_city AS city, {_SEARCHES}, {_CLICKS}",
        "geoIp_countryCode IS NOT NULL",
    ),
    "report_needs": (
        f"""{_WEEK}, application_quality AS quality,
        application_typeOfSatellite AS satellite_type, {_SEARCHES}""",
        """searchId IS NOT NULL
        AND coalesce(application_quality, application_typeOfSatellite) IS NOT NULL""",
    ),
}


def build_report_queries(min_visitors: int) -> dict[str, str]:
    """Return each view's query, in DuckDB SQL, by view name."""
    return {
        name: f"""SELECT {columns}, count(DISTINCT person) AS visitors
        FROM ({PEOPLE_EVENTS_SQL}) AS people_events WHERE {condition}
        GROUP BY ALL HAVING visitors >= {min_visitors:d}"""
        for name, (columns, condition) in REPORTS.items()
    }


def build_view_link(project: str, dataset: str, view: str) -> str:
    """Link to a new report on `view`. Without a template, a link can have only one data source."""
    return _build_link(
        {
            "r.reportName": f"partrec {view}",
            **_build_source_parameters("ds", project, dataset, view),
        }
    )


def build_template_link(project: str, dataset: str, report_id: str) -> str:
    """Link to a copy of report `report_id`, whose data source aliases are the view names."""
    parameters = {"c.reportId": report_id, "r.reportName": "partrec"}
    for view in REPORTS:
        parameters |= _build_source_parameters(f"ds.{view}", project, dataset, view)
    return _build_link(parameters)


def _build_source_parameters(prefix: str, project: str, dataset: str, view: str) -> dict[str, str]:
    return {
        f"{prefix}.connector": "bigQuery",
        f"{prefix}.type": "TABLE",
        f"{prefix}.projectId": project,
        f"{prefix}.datasetId": dataset,
        f"{prefix}.tableId": view,
    }


def _build_link(parameters: dict[str, str]) -> str:
    return f"{_LINKING_API}?{urlencode(parameters, quote_via=quote)}"
