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
EVERY_PAGE = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# The reference is generated, and has a test of its own.
PAGES = [page for page in EVERY_PAGE if page.parent.name != "reference"]
MOST_WORDS = 30_000
OFFLINE = {"experiment", "fabric", "plan", "profile", "route", "schema", "simulate"}
SLOW_PAGES = {"README.md", "docs/experiments/sweeps.md", "docs/experiments/simulation.md"}


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(text):
    """The arguments of each `hocket` command, up to any pipe or redirection."""
    found = re.findall(
        r"(?:^|`|sudo |\.venv/bin/)hocket ([^`|>&#\n]+)", text.replace("\\\n", " "), re.MULTILINE
    )
    return [shlex.split(line) for line in found]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def links(page):
    """The file and the anchor of each link that stays in the repository."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / (path or page.name)).resolve(), anchor) for path, anchor in found]


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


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
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (name_of(page) in SLOW_PAGES))
        for page in PAGES
        if page.parent.name != "walk-throughs"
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


@pytest.mark.parametrize("page", PAGES, ids=name_of)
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


@pytest.mark.parametrize("page", EVERY_PAGE, ids=name_of)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in links(page):
        assert target.exists(), target
        assert not anchor or anchor in anchors(target), f"{target}#{anchor}"


def test_cited_tests_and_benchmarks_exist():
    text = "".join(page.read_text() for page in PAGES)
    tests = list(ROOT.glob("tests/**/test_*.py"))
    source = "".join(path.read_text() for path in tests)
    assert [name for name in re.findall(r"`(test_\w+)`", text) if f"def {name}" not in source] == []
    files = {path.name for path in [*tests, *ROOT.glob("benchmarks/*.py")]}
    assert set(re.findall(r"\b(?:test|bench)_\w+\.py", text)) <= files


def test_the_results_give_every_benchmark():
    results = (ROOT / "docs/results.md").read_text()
    names = [path.name for path in ROOT.glob("benchmarks/bench_*.py")]
    assert [name for name in names if name not in results] == []


def test_the_index_leads_to_every_page():
    index = ROOT / "docs/README.md"
    reached = {target for target, _ in links(index)} | {index, ROOT / "README.md"}
    assert {page.resolve() for page in EVERY_PAGE} <= {page.resolve() for page in reached}


def test_pages_that_other_files_name_exist():
    folders = [path.parent for path in ROOT.glob("*/__init__.py")]
    files = [path for folder in folders for path in folder.rglob("*.py")]
    files += [path for path in ROOT.glob("deploy/**/*") if path.is_file()]
    text = "".join(path.read_text() for path in [*files, *ROOT.glob("examples/*.*")])
    named = set(re.findall(r"\bdocs/[a-z/-]+\.md", text))
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_manual_keeps_to_its_word_limit():
    assert sum(len(page.read_text().split()) for page in PAGES) <= MOST_WORDS
