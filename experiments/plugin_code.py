"""The code that decides a plug-in's plans: its own module, and all that this imports."""

import ast
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from hocket.routing.options import installed_policies
from hocket.routing.plugins import load_plugin

_LOADS_CODE = {"import_module", "__import__", "exec", "spec_from_file_location", "run_path"}


def plugin_files(policy: str) -> tuple[list[Path], bool]:
    """Every file of each package that it imports, and whether those are surely all of its code.

    Imports within functions count. An installed library counts whole, but what it imports in turn
    is not followed.
    """
    load_plugin(policy)
    entry = installed_policies().get(policy)
    own = (entry.module if entry else policy.partition(":")[0]).partition(".")[0]
    names, files, is_all = [own], [], True
    for name in names:
        spec = find_spec(name)
        folders = (spec and spec.submodule_search_locations) or ()
        found = [file for each in folders for file in Path(each).rglob("*") if _is_code(file)]
        found += [Path(spec.origin)] if spec and spec.origin and not folders else []
        files += sorted(found)
        is_all &= bool(found)
        for file in sorted(found):
            if file.suffix == ".py" and (name == own or not _is_installed(file)):
                imported = list(_imports(file))
                is_all &= None not in imported
                known = {*names, *sys.stdlib_module_names, "hocket"}
                names += sorted(set(filter(None, imported)) - known)
    return files, is_all


def _is_code(file: Path) -> bool:
    return file.suffix == ".py" or (file.suffix == ".so" and not _is_installed(file))


def _is_installed(file: Path) -> bool:
    return "site-packages" in file.parts or "dist-packages" in file.parts


def _imports(file: Path) -> Iterator[str | None]:
    """The top-level packages that a file imports, and None for any that cannot be told."""
    try:
        nodes = ast.walk(ast.parse(file.read_bytes()))
    except SyntaxError:
        return
    for node in nodes:
        match node:
            case ast.Import(names=modules):
                yield from (each.name.partition(".")[0] for each in modules)
            case ast.ImportFrom(module=str(module), level=0):
                yield module.partition(".")[0]
            case ast.Name(id=name) | ast.Attribute(attr=name) if name in _LOADS_CODE:
                yield None
