"""Starts the programs that tests run most often by forking, since importing is most of their cost.

A test starts `python -m supervisor ...` with `subprocess` or `asyncio` as usual. Under `forking()`, the new
process is forked from a template, which is an interpreter that has imported the program's libraries and has
run nothing. It is still a real child of the test's process, with its own arguments, environment, folder,
streams and exit status, so signals, limits and waits work as they always do. At exit, the product's modules
are torn down as usual, but the template's libraries are not, so what they still hold is never finalized.

Any other command starts from nothing, as does one that needs more than a template can give, such as a
`preexec_fn` other than `take_terminal`, or another PYTHONPATH. So does every command on a system other than
Linux, in a test that uses the `cold_starts` fixture, or when COLD_STARTS=1 is set.
"""

import ctypes
import inspect
import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

from tests.forking.template import take_terminal

_TESTS = Path(__file__).parents[1]
WITH_SETUP = str(_TESTS / "forking/with_setup.py")
_COMMAND = (
    "anyio._backends._asyncio",
    "pydantic.fields",
    "pydantic.type_adapter",
    "supervisor._cli.app",
    "supervisor._cli.hook",
    "supervisor._cli.journal",
    "supervisor._cli.orders",
    "supervisor._cli.report",
    "supervisor._cli.run",
    "supervisor._cli.scan",
    "supervisor._cli.serve",
)
_MCP = ("anyio._backends._asyncio", "mcp.server.mcpserver", "uvicorn")
_PROGRAMS = {
    ("-m", "supervisor"): _COMMAND,
    (WITH_SETUP,): _COMMAND,
    (str(_TESTS / "supervise/program.py"),): ("openai.resources.chat",),
    (str(_TESTS / "tools/mcp_server.py"),): _MCP,
    (str(_TESTS / "tools/mcp_bank.py"),): _MCP,
}
"""How each program's arguments begin, and the modules that its template imports."""
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ")
"""How the variables begin that an interpreter reads only as it starts."""
_PR_SET_CHILD_SUBREAPER = 36
_PYTHONPATH = os.environ.get("PYTHONPATH")
_execute_child = subprocess.Popen._execute_child
_signature = inspect.signature(_execute_child)


class _Template:
    def __init__(self, modules, variables):
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("template.py"), *modules],
                env=variables,
                stdin=theirs,
                stdout=subprocess.DEVNULL,
            )

    def fork(self, request, streams):
        """Return the id of a new child of this process. It comes as an orphan, which this process adopts."""
        prctl = ctypes.CDLL(None).prctl
        prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        try:
            socket.send_fds(self._socket, [json.dumps(request).encode()], streams)
            answers = [self._socket.recv(32) for _ in ("ready", "orphaned")]
        finally:
            prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
        assert all(answers), "the template has died; COLD_STARTS=1 does without it"
        return max(map(int, answers))

    def close(self):
        self._socket.close()
        self._process.wait()


def _modules_for(arguments, folder, environment):
    """Return what the command's template imports, or None if it must start from nothing."""
    if os.environ.get("COLD_STARTS") or environment.get("PYTHONPATH") not in (None, _PYTHONPATH):
        return None
    if not folder.is_dir() or (folder != _TESTS.parent and (folder / "supervisor").exists()):
        return None
    for start, modules in _PROGRAMS.items():
        if arguments[: 1 + len(start)] == [sys.executable, *start]:
            return modules
    return None


@contextmanager
def forking():
    templates, lock = {}, threading.Lock()

    def execute_child(process, *positional):
        given = _signature.bind(process, *positional).arguments
        special = any(given[name] for name in ("executable", "pass_fds", "shell"))
        special |= given["preexec_fn"] not in (None, take_terminal)
        if special or given["process_group"] != -1 or not isinstance(given["args"], list | tuple):
            return _execute_child(process, *positional)
        arguments, folder = list(map(os.fsdecode, given["args"])), Path(given["cwd"] or ".").absolute()
        environment = os.environ if given["env"] is None else given["env"]
        environment = {name: os.fsdecode(value) for name, value in environment.items()}
        if not (modules := _modules_for(arguments, folder, environment)):
            return _execute_child(process, *positional)

        variables = {name: value for name, value in environment.items() if name.startswith(_READ_AT_START)}
        variables.pop("PYTHONIOENCODING", None)
        request = {
            "arguments": arguments[1:],
            "folder": str(folder),
            "environment": environment,
            "new_session": given["start_new_session"],
            "terminal": given["preexec_fn"] is take_terminal,
        }
        ends = [given[name] for name in ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")]
        theirs = given["p2cread"], given["c2pwrite"], given["errwrite"]
        streams = [number if end == -1 else end for number, end in enumerate(theirs)]
        with lock:
            if (key := (modules, frozenset(variables.items()))) not in templates:
                templates[key] = _Template(modules, variables)
                stack.callback(templates[key].close)
            process.pid = templates[key].fork(request, streams)
        process._child_created = True
        return process._close_pipe_fds(*ends)

    with ExitStack() as stack:
        if sys.platform == "linux":
            stack.enter_context(mock.patch.object(subprocess.Popen, "_execute_child", execute_child))
        yield
