"""The code that decides a plug-in's plans: its own module, and all that this imports."""

import ast
import hashlib
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from hocket.routing.options import POLICIES, RoutingOptions, installed_policies
from hocket.routing.plugins import load_plugin

_LOADS_CODE = {"import_module", "__import__", "exec", "spec_from_file_location", "run_path"}


@dataclass(frozen=True)
class PluginCode:
    """What tells one state of a plug-in's code from any other."""

    policy: str
    function: str
    """It is written as `module:function`."""
    package: str
    """The name and version of the distribution that installed it, if one did."""
    file: str
    file_sha256: str
    """The digest of the function's module, as `sha256sum` prints it."""
    files: int
    files_sha256: str
    """The digest of all the `plugin_files`, whose number is `files`."""
    is_complete: bool
    """It loads no code that could not be found."""

    def __str__(self) -> str:
        package = f" of {self.package}" * bool(self.package)
        function = f" is {self.function}{package}, and" * (self.function != self.policy)
        text = f"The plug-in {self.policy}{function} ran from {self.file}, whose SHA-256 is "
        text += f"{self.file_sha256}."
        if self.files > 1:
            text += f" With what it imports, its {self.files:,} files hash to {self.files_sha256}."
        return text + " It may load other code, which is not identified." * (not self.is_complete)


def identify_plugins(options: Iterable[RoutingOptions | None]) -> list[PluginCode]:
    policies = (each.policy for each in options if each and each.policy not in POLICIES)
    return [_identify(policy) for policy in dict.fromkeys(policies)]


def _identify(policy: str) -> PluginCode:
    files, is_complete = plugin_files(policy)
    entry = installed_policies().get(policy)
    package = f"{entry.dist.name} {entry.dist.version}" if entry and entry.dist else ""
    function = entry.value if entry else policy
    file = Path(import_module(function.partition(":")[0].strip()).__file__ or files[0])
    together = _sha256("".join(_sha256(each.read_bytes()) for each in files).encode())
    own = _sha256(file.read_bytes())
    return PluginCode(policy, function, package, file.name, own, len(files), together, is_complete)


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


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
