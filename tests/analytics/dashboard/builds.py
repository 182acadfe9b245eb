"""Builds the dashboard from events that are written straight to a warehouse."""

from datetime import date, timedelta

from partrec.analytics.dashboard.settings import DashboardSettings
from partrec.analytics.dashboard.site import publish_dashboard
from partrec.warehouse.bigquery.settings import BigQuerySettings
from partrec.warehouse.manifest import LogFile
from tests.analytics.dashboard.pages import parse_page_data
from tests.warehouse.bigquery.warehouses import SyntheticWarehouse

FIRST_DAY = date(2023, 5, 1)


def format_day(offset):
    return str(FIRST_DAY + timedelta(int(offset)))


class DashboardWarehouse(SyntheticWarehouse):
    def __init__(self, data_uri):
        super().__init__(str(data_uri))
        manifest = self.warehouse.read_manifest()
        manifest.files = {"log": LogFile("log.json", "web", "path", "signature", "hash")}
        self.warehouse.publish_manifest(manifest)

    def publish_offsets(self, events_by_offset, **options):
        """Replace the events of the days that are so many days after FIRST_DAY."""
        days = {
            format_day(offset): [event | {"eventId": index} for index, event in enumerate(events)]
            for offset, events in events_by_offset.items()
        }
        self.publish_days(days, **options)

    def build_trends(self, **settings):
        page = publish_dashboard(
            self.paths, DashboardSettings(**settings), self.gcp, BigQuerySettings()
        )
        return parse_page_data(page.html.decode())["trends"]
