"""Installing as a user does: into a clean virtual environment, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import venv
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

    def install(self, *arguments):
        python = self.folder / "venv/bin/python"
        pip = [sys.executable, "-m", "pip", "--python", python]
        run(*pip, "install", "--quiet", "--no-compile", *arguments, cwd=self.folder)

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


def test_a_git_url_installs_what_the_wheel_holds(source, wheel, tmp_path):
    repository = shutil.copytree(source, tmp_path / "hocket", symlinks=True)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], ["commit", "--no-verify", "--no-gpg-sign", "-m", "All"]):
        run(*git, *step, cwd=repository)
    clean = Environment(tmp_path)
    # Older pips refuse a named URL that has no host.
    clean.install("--no-deps", f"hocket[all] @ git+file://localhost{repository}")

    (packages,) = tmp_path.glob("venv/lib/python*/site-packages")
    with ZipFile(wheel) as archive:
        for name in archive.namelist():
            if not name.endswith("/RECORD"):
                assert (packages / name).read_bytes() == archive.read(name), name


@pytest.mark.lab
@pytest.mark.alone
@pytest.mark.slow
def test_the_wheel_runs_the_demo_and_time_matters(wheel, tmp_path):
    clean = Environment(tmp_path)
    clean.install(f"{wheel}[all]")
    report = json.loads(clean.run("hocket", "demo", "--json"))

    measured = {policy: each["mean_slowdown"] for policy, each in report["policies"].items()}
    assert measured["temporal"] < 0.85 * measured["ecmp"]
    assert measured["temporal"] < 0.95 * measured["least-loaded"]
    for policy in ("least-loaded", "temporal"):
        predicted = report["policies"][policy]["predicted_slowdown"]
        assert measured[policy] == pytest.approx(predicted, rel=0.15)
    assert len(report["policies"]["ecmp"]["run_slowdowns"]) >= 4
    assert len(report["placed"]["vit"]) == 4
    assert (tmp_path / CHART).read_bytes().startswith(b"\x89PNG")
