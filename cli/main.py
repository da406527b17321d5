"""The `hocket` entry point. It works in the base install, which has no typer."""

import sys

from hocket.formats.errors import InputError

_EXTRA_OF_MODULE = {
    "aetcd": "controller",
    "aiohttp": "controller",
    "grpc_health": "controller",
    "grpc_reflection": "controller",
    "os_ken": "controller",
    "prometheus_client": "controller",
    "psutil": "controller",
    "kubernetes": "kubernetes",
    "mininet": "lab",
    **dict.fromkeys(("ClusterShell", "dask", "dateutil", "distributed", "ijson", "pydot"), "tools"),
    **dict.fromkeys(
        ("matplotlib", "networkx", "numba", "numpy", "pydantic", "rich", "scipy", "typer", "yaml"),
        "tools",
    ),
}


def main() -> None:
    if sys.argv[1:] == ["--version"]:
        from importlib.metadata import version

        print("hocket", version("hocket"))
        return
    if sys.argv[1:2] == ["run"]:
        from hocket.agent.launcher import main as launch

        sys.exit(launch(sys.argv[2:]))
    if sys.argv[1:2] == ["node"]:
        from hocket.agent.node.main import main as watch

        sys.exit(watch(sys.argv[2:]))
    if sys.argv[1:2] == ["order"]:
        from hocket.integrations.slurm.order import main as order

        sys.exit(order(sys.argv[2:]))
    if sys.argv[1:2] == ["doctor"]:
        from hocket.cli.doctor import main as examine

        sys.exit(examine(sys.argv[2:]))
    try:
        from hocket.cli.app import app

        app(prog_name="hocket")
    except InputError as error:
        print(f"hocket: {error}", file=sys.stderr)
        sys.exit(2)
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        if module not in _EXTRA_OF_MODULE:
            raise
        sys.exit(
            f"hocket: this needs {module}, which comes with hocket[{_EXTRA_OF_MODULE[module]}]. "
            "For everything, run this in a clone of Hocket: pip install '.[all]'\n"
            "`hocket run`, `hocket node` and `hocket doctor` work without it."
        )
