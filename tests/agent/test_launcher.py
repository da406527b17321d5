import configparser
import os
import shutil
import signal
import subprocess
import sys

import pytest

from support.commands import HOCKET, hocket


def python(script, *flags, **options):
    return hocket("run", *flags, "--", sys.executable, "-c", script, **options)


def test_flags_override_variables_and_later_arguments_are_the_commands():
    environ = os.environ | {"HOCKET_JOB": "old", "HOCKET_PACE": "1"}
    command = ["sh", "-c", 'echo $HOCKET_JOB $HOCKET_PACE "$@"', "sh", "--job", "--", "x"]
    result = hocket("run", "--job", "new", "--no-pace", *command, env=environ)
    assert result.stdout == "new 0 --job -- x\n"


def test_the_exit_code_passes_through():
    assert python("raise SystemExit(42)").returncode == 42


def test_signals_reach_the_command():
    command = [*HOCKET, "run", "--", "sh", "-c", "echo ready; exec sleep 30"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGPIPE)
        assert process.wait(10) == -signal.SIGPIPE


def test_an_existing_sitecustomize_still_runs_once(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('theirs'); ANSWER = 42")
    script = "import sitecustomize, sys; print(sitecustomize.ANSWER, 'grpc' in sys.modules)"
    result = python(script, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    # Once in the launcher, and once in the command.
    assert (result.stdout, result.stderr) == ("theirs\ntheirs\n42 False\n", "")


def test_a_pytorch_that_cannot_be_hooked_still_imports(tmp_path):
    (tmp_path / "torch.py").write_text("ANSWER = 42")
    result = python("import torch; print(torch.ANSWER)", cwd=tmp_path)
    assert result.stdout == "42\n"
    assert "cannot watch" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ([], 2, "give the command"),
        (["--rank", "x", "true"], 2, "rank must be a whole number"),
        (["--ca-file", "absent.pem", "true"], 2, "cannot read absent.pem"),
        (["--steering", "port", "true"], 2, "must be one of address, port-ranges, ports"),
        (["./absent"], 127, "cannot start ./absent"),
    ],
)
def test_mistakes_are_named(arguments, code, cause):
    result = hocket("run", *arguments)
    assert result.returncode == code
    assert cause in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.install
@pytest.mark.slow
def test_the_base_install_works_on_the_lowest_versions(pytestconfig, tmp_path, listener):
    if sys.version_info >= (3, 12):
        pytest.skip("the lowest grpcio has no wheel for this Python")
    setup = configparser.ConfigParser()
    setup.read(pytestconfig.rootpath / "setup.cfg")
    lowest = setup["options"]["install_requires"].replace(">=", "==").split()
    # A copy, since building leaves files behind.
    leave_out = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__", "tests")
    source = shutil.copytree(pytestconfig.rootpath, tmp_path / "source", ignore=leave_out)
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python"]
    subprocess.run([*pip, "install", "--quiet", source, *lowest], check=True)

    script = """
import importlib.util, sys
from hocket.agent import Agent
assert not importlib.util.find_spec("numpy") and importlib.util.find_spec("hocket.agent.pytorch")
assert "_AfterTorch" in str(sys.meta_path)
with Agent(ranks=3) as agent:
    assert agent.wait_for_orders(10)
    for _ in range(3):
        with agent.iteration(), agent.phase("send", 5, [2, 0]):
            pass
"""
    launcher = [venv / "bin/hocket", "run", "--controller", listener.address, "--"]
    subprocess.run([*launcher, venv / "bin/python", "-c", script], check=True, cwd=tmp_path)
    assert (listener.steps(), listener.goodbyes) == ([1, 2, 3], [0])
