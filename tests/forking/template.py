"""`template.py MODULE...` imports those, and forks a process for each request on its input, a socket."""

import atexit
import ctypes
import fcntl
import gc
import importlib
import io
import json
import os
import runpy
import socket
import sys
import termios


def fork_on_request(channel):
    """Return only in a new process, with its request and its three streams."""
    while True:
        request, streams, _, _ = socket.recv_fds(channel, 2**20, 3)
        if not request:
            os._exit(0)
        if not (parent := os.fork()):
            if os.fork():
                os._exit(0)
            return json.loads(request), streams
        os.waitpid(parent, 0)
        for stream in streams:
            os.close(stream)
        channel.send(b"0")  # The new process is an orphan now.


def take_streams(streams):
    """Make the standard streams anew, as an interpreter that started with these would have."""
    encoding, _, errors = os.environ.get("PYTHONIOENCODING", "").partition(":")
    errors = errors or ("strict" if encoding else sys.stdout.errors)
    encoding, unbuffered = encoding or sys.stdout.encoding, sys.stdout.write_through
    for number, (name, stream) in enumerate(zip(("stdin", "stdout", "stderr"), streams, strict=True)):
        os.dup2(stream, number)
        os.close(stream)
        raw = io.FileIO(number, "w" if number else "r", closefd=False)
        raw.name = f"<{name}>"
        text = io.TextIOWrapper(
            io.BufferedReader(raw) if name == "stdin" else raw if unbuffered else io.BufferedWriter(raw),
            encoding=encoding,
            errors="backslashreplace" if name == "stderr" else errors,
            newline="\n",
            line_buffering=not unbuffered and (name == "stderr" or raw.isatty()),
            write_through=unbuffered,
        )
        setattr(sys, name, text)
        setattr(sys, f"__{name}__", text)


def take_terminal():
    """A `preexec_fn` that makes the standard input the controlling terminal of a new session."""
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def run(program, *arguments):
    if program == "-m":
        sys.argv[:] = arguments
        sys.path.insert(0, os.getcwd())
        runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv[:] = program, *arguments
        sys.path.insert(0, os.path.dirname(program))
        runpy.run_path(program, run_name="__main__")


def abandon(modules):
    """Keep these modules from being torn down at exit, which would copy nearly every page of the template."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object([sys.modules.pop(name, None) for name in modules]))


def main():
    gc.disable()
    libraries, before = set(), set(sys.modules)
    atexit.register(abandon, libraries)  # It is the first, so that it runs last.
    for module in sys.argv[1:]:
        importlib.import_module(module)
    libraries |= {name for name in sys.modules.keys() - before if not name.startswith("supervisor")}
    gc.freeze()
    gc.enable()
    with socket.socket(fileno=os.dup(0)) as channel:
        request, streams = fork_on_request(channel)
        try:
            if request["new_session"]:
                os.setsid()
            os.chdir(request["folder"])
            os.environ.clear()
            os.environ.update(request["environment"])
            take_streams(streams)
            if request["terminal"]:
                take_terminal()
        finally:
            channel.send(b"%d" % os.getpid())
    run(*request["arguments"])


if __name__ == "__main__":
    main()
