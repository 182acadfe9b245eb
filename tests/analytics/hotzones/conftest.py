import pytest

from tests.analytics.hotzones.job_directories import JobDirectory


@pytest.fixture
def job_directory(tmp_path):
    return JobDirectory(tmp_path)
