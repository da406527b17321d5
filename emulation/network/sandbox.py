"""Private network, mount and process namespaces, and running commands in them."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from hocket.emulation.errors import LabError
from hocket.emulation.network.namespaces import enter_namespace

Command = Sequence[object]
Process = subprocess.Popen[str]

_LOG_LINES_SHOWN = 12


class Sandbox:
    """The namespaces of one lab. Nothing in them outlives `close`, or the process that made them.

    That process itself stays in its own namespaces. `folder` is for sockets and logs. With
    `terminal`, the namespace init shares that process's standard streams.
    """

    def __init__(self, terminal: bool = False) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="hocket-lab-"))
        # OVS_* would otherwise send every Open vSwitch tool to the machine's own switch.
        places = dict.fromkeys(("OVS_RUNDIR", "OVS_DBDIR", "OVS_LOGDIR"), str(self.folder))
        inherited = {key: text for key, text in os.environ.items() if not key.startswith("HOCKET_")}
        # `python` and `hocket` must be this installation's, also under sudo.
        path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        self._environment = inherited | places | {"PATH": path}
        self._children: list[Process] = []
        self._connection, far_end = Pipe()
        unshare = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
        init = [sys.executable, "-m", "hocket.emulation.network.namespace_init"]
        with far_end, self.log_path("mininet").open("w") as log:
            self._init = subprocess.Popen(
                [*unshare, *init, str(far_end.fileno()), self.folder],
                pass_fds=[far_end.fileno()],
                env=self._environment,
                stdin=None if terminal else subprocess.DEVNULL,
                stdout=None if terminal else log,
                stderr=None if terminal else log,
                start_new_session=True,
            )
        try:
            self._answer()
        except BaseException:
            self.close()
            raise

    def ask_init(self, request: object) -> Any:
        """Send a request to the namespaces' init process, and wait for its answer."""
        self._connection.send(request)
        return self._answer()

    def prompt(self, env: Mapping[str, str]) -> None:
        """Hand the terminal to Mininet's prompt, until the user leaves it."""
        # The init has a session of its own, so the terminal sends it no Ctrl-C.
        before = signal.signal(signal.SIGINT, lambda *_: self._connection.send(signal.SIGINT))
        try:
            self.ask_init(dict(env))
        finally:
            signal.signal(signal.SIGINT, before)

    def _answer(self) -> Any:
        try:
            return self._connection.recv()
        except (EOFError, ConnectionError):
            raise self.failure("the lab's network could not be built", "mininet") from None

    def namespaces_of(self, pid: int) -> str:
        """The folder of namespaces of a process, by its number within the lab."""
        return f"/proc/{self._init.pid}/root/proc/{pid}/ns"

    def log_path(self, log: str) -> Path:
        return self.folder / f"{log}.log"

    def failure(self, what: str, log: str) -> LabError:
        """An error that quotes the end of a log, since the log goes with the lab."""
        lines = self.log_path(log).read_text(errors="replace").splitlines()[-_LOG_LINES_SHOWN:]
        return LabError("\n  ".join([f"{what}:" if lines else what, *lines]))

    def spawn(
        self,
        command: Command,
        beside_pid: int = 1,
        *,
        env: Mapping[str, str] | None = None,
        log: str | None = None,
        **options: Any,
    ) -> Process:
        """Start `command` in the namespaces of the lab's process `beside_pid`.

        `env` adds to the environment. Output that `options` sends nowhere else goes to `log`.
        """
        namespaces = self.namespaces_of(beside_pid)
        enter = ["nsenter", f"--net={namespaces}/net", f"--mount={namespaces}/mnt"]
        # Entering a mount namespace resets the working directory.
        arguments = [*enter, "env", "-C", str(options.pop("cwd", Path.cwd())), "--"]
        arguments += map(str, command)
        with (self.log_path(log) if log else Path(os.devnull)).open("a") as output:
            settings = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, **options}
            settings["env"] = self._environment | dict(env or {})
            # The change of process namespace lasts as long as the thread that makes it.
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(self._start, arguments, settings).result()

    def _start(self, arguments: list[str], settings: dict[str, Any]) -> Process:
        enter_namespace(f"/proc/{self._init.pid}/ns/pid_for_children")
        process = subprocess.Popen(arguments, text=True, start_new_session=True, **settings)
        self._children.append(process)
        return process

    def run(
        self,
        command: Command,
        beside_pid: int = 1,
        *,
        stdin: str = "",
        check: bool = True,
        timeout_s: float = 60,
        env: Mapping[str, str] | None = None,
    ) -> subprocess.CompletedProcess[str]:
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        shown = " ".join(map(str, command))[:200]
        with self.spawn(command, beside_pid, env=env, **pipes) as process:
            try:
                output, errors = process.communicate(stdin, timeout_s)
            except subprocess.TimeoutExpired:
                raise LabError(f"`{shown}` did not end within {timeout_s:g} s") from None
            finally:
                process.kill()
        if check and process.returncode:
            raise LabError(f"`{shown}` failed: {errors.strip() or output.strip()}")
        return subprocess.CompletedProcess(process.args, process.returncode, output, errors)

    def close(self) -> None:
        # The init cannot finish exiting until our children in its namespace are reaped.
        for child in self._children:
            child.kill()
        for child in self._children:
            child.wait()
        self._connection.close()
        self._init.wait()
        shutil.rmtree(self.folder, ignore_errors=True)
