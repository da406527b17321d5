import os

import pytest

from hocket.agent.relay import link
from support.reports import Listener


@pytest.fixture(autouse=True)
def no_launcher_variables(monkeypatch):
    """So that tests run inside a real job never find its controller or its peers."""
    for name in list(os.environ):
        if name.startswith(("HOCKET_", "SLURM_", "TORCHELASTIC_", "MASTER_", "RANK", "WORLD_")):
            monkeypatch.delenv(name)


@pytest.fixture
def quick_reports(monkeypatch):
    monkeypatch.setattr(link, "REPORT_EVERY_S", 0.02)


@pytest.fixture
def listener():
    with Listener() as listener:
        yield listener


@pytest.fixture
def nobody(tmp_path):
    """An address at which nothing listens yet."""
    return f"unix:{tmp_path}/c"
