"""Installing as a user does: into a clean virtual environment, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from zipfile import ZipFile

import pytest

pytestmark = pytest.mark.install

NOT_SOURCE = shutil.ignore_patterns(
    ".*", "build", "dist", "*.egg-info", "__pycache__", "hocket-demo", "node_modules"
)
CHART = "hocket-demo/policies.png"


def run(*command, cwd):
    env = {name: text for name, text in os.environ.items() if not name.startswith("PYTHON")}
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


class Environment:
    def __init__(self, folder):
        self.folder = folder
        venv.create(folder / "venv", symlinks=True)

    def install(self, requirement):
        python = self.folder / "venv/bin/python"
        pip = [sys.executable, "-m", "pip", "--python", python]
        run(*pip, "install", "--quiet", "--no-compile", requirement, cwd=self.folder)

    def run(self, program, *arguments):
        return run(self.folder / "venv/bin" / program, *arguments, cwd=self.folder)


@pytest.fixture(scope="module")
def source(tmp_path_factory, pytestconfig):
    """A copy, so that no earlier build can stand in for a file that the package leaves out."""
    copy = tmp_path_factory.mktemp("source") / "hocket"
    return Path(shutil.copytree(pytestconfig.rootpath, copy, symlinks=True, ignore=NOT_SOURCE))


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    copy = shutil.copytree(source, folder / "source", symlinks=True)
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", copy, cwd=folder)
    return next(folder.glob("hocket-*.whl"))


def test_the_wheel_holds_every_module_and_data_file(source, wheel):
    folders = [each.parent for each in source.glob("*/__init__.py")]
    files = (file for folder in folders for file in folder.rglob("*") if file.is_file())
    with ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert shipped == {f"hocket/{file.relative_to(source)}" for file in files}


def test_hocket_run_needs_only_the_base_install(wheel, tmp_path):
    clean = Environment(tmp_path)
    clean.install(wheel)
    script = (
        "import hocket.agent, importlib.metadata as m; print(*(d.name for d in m.distributions()))"
    )
    names = clean.run("hocket", "run", "--", tmp_path / "venv/bin/python", "-c", script).split()
    assert set(names) - {"typing_extensions"} == {"hocket", "grpcio", "protobuf"}


@pytest.fixture(scope="module")
def installed(source, wheel, tmp_path_factory):
    """Both at once, since unpacking and compiling the router take most of these tests' time."""
    repository = shutil.copytree(source, tmp_path_factory.mktemp("git") / "hocket", symlinks=True)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], ["commit", "--no-verify", "--no-gpg-sign", "-m", "All"]):
        run(*git, *step, cwd=repository)
    # Older pips refuse a named URL that has no host.
    url = f"git+file://localhost{repository}"
    requirements = {"wheel": f"{wheel}[all]", "git": f"hocket[all] @ {url}"}
    environments = {name: Environment(tmp_path_factory.mktemp(name)) for name in requirements}

    def install(name):
        environments[name].install(requirements[name])
        environments[name].run("hocket", "simulate", source / "examples" / "demo.yaml")

    with ThreadPoolExecutor() as threads:
        list(threads.map(install, requirements))
    shutil.rmtree(repository)
    return environments


@pytest.mark.lab
@pytest.mark.alone
@pytest.mark.slow
def test_the_wheel_runs_the_demo_and_time_matters(installed):
    report = json.loads(installed["wheel"].run("hocket", "demo", "--json"))

    measured = {policy: each["mean_slowdown"] for policy, each in report["policies"].items()}
    assert measured["temporal"] < 0.85 * measured["ecmp"]
    assert measured["temporal"] < 0.95 * measured["least-loaded"]
    for policy in ("least-loaded", "temporal"):
        predicted = report["policies"][policy]["predicted_slowdown"]
        assert measured[policy] == pytest.approx(predicted, rel=0.15)
    assert len(report["policies"]["ecmp"]["run_slowdowns"]) >= 4
    assert len(report["placed"]["vit"]) == 4
    assert (installed["wheel"].folder / CHART).read_bytes().startswith(b"\x89PNG")


@pytest.mark.lab
@pytest.mark.alone
@pytest.mark.slow
def test_a_git_url_runs_the_demo(installed):
    table = installed["git"].run("hocket", "demo", "--quick")
    assert all(f"\n{policy} " in table for policy in ("ecmp", "least-loaded", "temporal"))
    assert (installed["git"].folder / CHART).exists()
