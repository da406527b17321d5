"""Each walk-through's commands run in order, as they are printed."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import yaml

from hocket.emulation.waiting import wait_for
from support.commands import hocket
from support.daemons import free_address

ROOT = Path(__file__).parent.parent


def lines_of(page):
    text = (ROOT / "docs/walk-throughs" / f"{page}.md").read_text()
    script = "".join(re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    return script.replace("\\\n", " ").splitlines()


@contextmanager
def serving(line, folder, env):
    """The default ports may belong to a real controller, so this one gets others."""
    ports = ["--listen", env["HOCKET_CONTROLLER"], "--http", free_address()]
    with subprocess.Popen([*shlex.split(line), *ports], cwd=folder, env=env) as daemon:
        try:
            wait_for(lambda: hocket("status", env=env).returncode == 0, "the controller", 120)
            yield
        finally:
            daemon.terminate()


def follow(lines, folder):
    """Returns all that the commands printed."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env, printed = os.environ | {"PATH": path, "HOCKET_CONTROLLER": free_address()}, ""
    with ExitStack() as stack:
        for line in lines:
            if line.endswith("&"):
                stack.enter_context(serving(line.removesuffix("&"), folder, env))
                continue
            result = subprocess.run(
                line, shell=True, cwd=folder, env=env, capture_output=True, text=True, timeout=300
            )
            assert result.returncode == 0, f"{line}\n{result.stderr}"
            printed += result.stdout
    return printed


@pytest.mark.slow
def test_the_operator_learns_the_gain_and_the_cost_of_a_drain(tmp_path):
    printed = follow(lines_of("operator"), tmp_path)

    assert "modelled hashing" in printed
    assert re.search(r"\d of the 8 spines can go", printed)
    assert "job 'gpt' arrived" in printed


@pytest.mark.slow
@pytest.mark.torch
def test_the_engineer_gets_a_plan_a_profile_and_a_finished_job(tmp_path):
    printed = follow(lines_of("training-engineer"), tmp_path)

    assert "--tensor-model-parallel-size" in (tmp_path / "llama.sbatch").read_text()
    assert "all_reduce" in str(yaml.safe_load((tmp_path / "ddp.yaml").read_text())["phases"])
    assert "step 100" in printed


@pytest.mark.slow
@pytest.mark.lab
def test_the_researcher_compares_a_policy_of_their_own(tmp_path):
    lines = [line.removeprefix("sudo .venv/bin/") for line in lines_of("researcher")]
    follow(lines, tmp_path)

    assert json.loads((tmp_path / "plan.json").read_text())["flows"]
    assert "mine:policy" in (tmp_path / "results/results.csv").read_text()
    assert list((tmp_path / "results/figures").glob("*.svg"))
