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
from subprocess import PIPE

import pytest
import yaml

from hocket.emulation.waiting import wait_for
from support.commands import hocket
from support.daemons import free_address
from support.web import fetch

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


@contextmanager
def live_lab(line, folder, env):
    """Yields the address of the lab's page, and sets `env` to the controller that it prints."""
    page, log = free_address(), folder / "lab.log"
    command = shlex.split(line.replace("127.0.0.1:6680", page))
    with (
        log.open("w") as errors,
        subprocess.Popen(command, cwd=folder, env=env, stdin=PIPE, stderr=errors) as lab,
    ):
        try:
            wait_for(lambda: lab.poll() is not None or "quit" in log.read_text(), "the lab", 240)
            assert lab.poll() is None, log.read_text()
            env["HOCKET_CONTROLLER"] = re.search(r"--controller (\S+)", log.read_text())[1]
            yield page
            lab.communicate(b"quit\n", timeout=60)
            assert lab.returncode == 0, log.read_text()
        finally:
            lab.kill()


def prepare(folder):
    """Puts the examples in the folder, and returns a user's environment."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"PATH": path, "HOCKET_CONTROLLER": free_address()}


def output_of(line, folder, env):
    result = subprocess.run(
        line, shell=True, cwd=folder, env=env, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, f"{line}\n{result.stderr}"
    return result.stdout


def follow(lines, folder):
    """Returns all that the commands printed."""
    env, printed = prepare(folder), ""
    with ExitStack() as stack:
        for line in lines:
            if line.endswith("&"):
                stack.enter_context(serving(line.removesuffix("&"), folder, env))
            else:
                printed += output_of(line, folder, env)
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


@pytest.mark.slow
@pytest.mark.lab
def test_whoever_is_on_call_gets_from_the_alert_to_a_drained_link(tmp_path):
    (staging, *lines), env = lines_of("on-call"), prepare(tmp_path)
    with live_lab(staging, tmp_path, env) as page:
        alert = re.compile(r'^hocket_incidents{.*kind="lossy_link"', re.MULTILINE)
        wait_for(lambda: alert.search(fetch(page, "/metrics").text), "the alert", 120)
        events = "hocket history events l0 s1"
        wait_for(lambda: "kept out of use" in output_of(events, tmp_path, env), "healing", 120)
        printed = {line: output_of(line, tmp_path, env) for line in lines}

    status = printed["hocket status"]
    assert re.search(r"lossy_link since .* link l0:\d+ to s1:\d+ drops", status)
    assert re.search(r"harmed: gpt.*\n +Hocket: .*keeps traffic off it.*\n +to do: ", status)
    assert re.search(r"job 'gpt' has \d+ flows? moved", printed[events])
    assert "installed" in printed["hocket drain l0 s1"]
    assert "lossy_link" in printed["hocket history incidents"]
