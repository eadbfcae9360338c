import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Tests talk only to loopback, and to the model hub for public tokenizers and models.
os.environ.update(
    NO_GCE_CHECK="true",
    AWS_EC2_METADATA_DISABLED="true",
    RAY_USAGE_STATS_ENABLED="0",
    HF_HUB_DISABLE_TELEMETRY="1",
    TF_CPP_MIN_LOG_LEVEL="3",
)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail any skip but a GPU test's")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("no_skips") and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
    return report


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    """An empty cache folder for each test, so that none touches the user's."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("BATCHLINE_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def real_data():
    """A folder of files that other people wrote. CONTRIBUTING.md says what it holds."""
    if not (folder := os.environ.get("BATCHLINE_TEST_DATA")):
        pytest.skip("BATCHLINE_TEST_DATA is not set")
    return Path(folder).resolve()
