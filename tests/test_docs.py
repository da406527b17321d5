"""The manual's examples run, and what it points to exists."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import pytest
import typer

from hocket.cli.app import app
from support.daemons import LocalDaemon
from support.fabrics import AWKWARD

ROOT = Path(__file__).parent.parent
REFERENCE = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [*REFERENCE, *sorted(ROOT.glob("docs/walk-throughs/*.md"))]
OFFLINE = {"experiment", "fabric", "plan", "profile", "route", "schema", "simulate"}
SLOW_PAGES = {"README.md", "reports.md", "simulation.md"}
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(text):
    """The arguments of each `hocket` command, up to any pipe or redirection."""
    found = re.findall(
        r"(?:^|`|sudo |\.venv/bin/)hocket ([^`|>&#\n]+)", text.replace("\\\n", " "), re.MULTILINE
    )
    return [shlex.split(line) for line in found]


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    return tmp_path


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=f"{page.name}-{number}")
        for page in PAGES
        for number, code in enumerate(blocks(page, "python"))
        # Outside the lab, Mininet would change this machine. The lab's tests build the Topo.
        if "Mininet(" not in code
    ],
)
def test_python_examples_run(code, folder, monkeypatch):
    with LocalDaemon(folder, AWKWARD["fat-tree"], policy="ecmp") as daemon:
        monkeypatch.setenv("HOCKET_CONTROLLER", daemon.address)
        subprocess.run([sys.executable, "-c", code], cwd=folder, check=True, timeout=300)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name in SLOW_PAGES))
        for page in REFERENCE
    ],
)
def test_commands_on_the_examples_run(page, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    # The plug-in's example needs installing, and has a test of its own.
    script = "".join(block for block in blocks(page, "sh") if "examples/plugin" not in block)
    for line in script.replace("\\\n", " ").splitlines():
        if line.startswith("hocket ") and "examples/" in line:
            (words,) = commands(line)
            if (words[0] in OFFLINE and "--lab" not in words) or "--check" in words:
                env = os.environ | {"PATH": path}
                subprocess.run(line, shell=True, cwd=folder, env=env, check=True, timeout=300)


@every_page
def test_every_command_and_flag_exists(page):
    for words in commands(page.read_text()):
        command = typer.main.get_command(app)
        while hasattr(command, "commands") and words and not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        if command.name not in ("run", "doctor", "node"):  # These read their own arguments.
            flags = {flag for each in command.params for flag in each.opts + each.secondary_opts}
            own = takewhile("--".__ne__, words)  # What follows is another program's.
            used = {word.partition("=")[0] for word in own if word.startswith("--")}
            assert used <= flags | {"--help"}, command.name


@every_page
def test_links_and_cited_tests_exist(page):
    text = page.read_text()
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    tests = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    for name in re.findall(r"`(test_\w+)`", text):
        assert f"def {name}" in tests, name
