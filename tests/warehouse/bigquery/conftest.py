import pytest


@pytest.fixture(autouse=True)
def short_poll_interval(monkeypatch):
    monkeypatch.setattr("partrec.warehouse.bigquery.dataset.POLL_INTERVAL_SECONDS", 0.001)
