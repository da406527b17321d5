"""The examples in the pages on formats and placement work as printed."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from hocket.cli.app import app
from hocket.simulation.document import load_scenario
from hocket.topology.document import load_fabric

ROOT = Path(__file__).parents[2]
PAGES = "".join(
    (ROOT / "docs" / f"{name}.md").read_text()
    for name in (
        "concepts/traffic",
        "deploying/fabrics",
        "experiments/scenarios",
        "planning/placement",
    )
)


def blocks(language):
    return re.findall(f"```{language}\n(.*?)```", PAGES, re.DOTALL)


@pytest.mark.parametrize("command", "".join(blocks("sh")).splitlines())
def test_a_command_succeeds(command, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(app, shlex.split(command)[1:], catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("text", blocks("yaml"), ids=lambda text: text[:12])
def test_a_file_loads(text, tmp_path):
    shutil.copy(ROOT / "examples/fabrics/topology.conf", tmp_path)
    path = tmp_path / "file.yaml"
    path.write_text(text)
    assert (load_scenario(path).fabric if "fabric:" in text else load_fabric(path)).hosts
