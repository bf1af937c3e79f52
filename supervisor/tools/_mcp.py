"""An MCP server, as an entry in an agent's tools."""

import os
from collections.abc import Mapping, Sequence

from supervisor._extras import install_hint
from supervisor._validation import at_least, positive
from supervisor.errors import ConfigError
from supervisor.tools._approval_by_name import ApprovalByName, ApprovalChoice
from supervisor.tools._mcp_settings import Address, Command, Settings, tool_names, unused
from supervisor.tools._tool import MAX_RESULT_CHARS, MIN_RESULT_CHARS, TIMEOUT_SECONDS


class MCP:
    """The tools of one MCP server: a `command` that speaks on stdio, or a `url` for streamable HTTP.

    The server starts with the first run that needs it, and is restarted or reconnected when it dies. `only`,
    `idempotent`, `poll` and `approval` take the server's own names for its tools, without `prefix`.

    Args:
        command: The program and its arguments. No shell is used.
        url: The server's address, in place of `command`.
        name: What the server is called in errors and events. The default is the program or the host, or in a
            config the table's name.
        env: Environment variables to set for the command, which otherwise gets only a few basic ones.
        pass_env: The names of your own environment variables to pass on to the command.
        cwd: The folder in which the command runs. The default is the working directory, or in a config the
            config's folder.
        headers: HTTP headers to send to the `url`.
        api_key_env: The environment variable that holds a bearer token for the `url`.
        only: The tools to offer to the model. The default is all of them.
        prefix: Text to put before each tool's name, for when names clash.
        idempotent: The tools that are safe to run twice. Only their calls are sent again after the server
            dies.
        poll: The tools that wait on something, whose repeats are limited by time and not by a count.
        timeout_seconds: How long one call may take, with any restart.
        max_result_chars: The longest result. A longer one keeps its head and tail.
        start_seconds: How long one start may take, and how long a call keeps trying to reach the server.
        approval: The tools whose calls wait for a person: true for all, a list of names, or a mapping from
            each name to true or a function of the arguments. Such a call is never sent twice.
        approval_seconds: How long a call waits for a person before it is denied. The default is no limit.
    """

    def __init__(
        self,
        command: Sequence[str] | None = None,
        *,
        url: str | None = None,
        name: str | None = None,
        env: Mapping[str, str] | None = None,
        pass_env: Sequence[str] = (),
        cwd: str | os.PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
        api_key_env: str | None = None,
        only: Sequence[str] | None = None,
        prefix: str = "",
        idempotent: Sequence[str] = (),
        poll: Sequence[str] = (),
        timeout_seconds: float = TIMEOUT_SECONDS,
        max_result_chars: int = MAX_RESULT_CHARS,
        start_seconds: float = 60.0,
        approval: ApprovalChoice = False,
        approval_seconds: float | None = None,
    ) -> None:
        target: Command | Address
        if command is not None and url is not None:
            raise ConfigError("url: command is given too; keep one of them")
        if command is not None:
            unused("url", headers=headers, api_key_env=api_key_env)
            target = Command(command, env, pass_env, cwd)
        elif url is not None:
            unused("command", env=env, pass_env=pass_env, cwd=cwd)
            target = Address(url, headers, api_key_env)
        else:
            raise ConfigError("command: no server is given; give a command to start, or a url")
        chosen = None if only is None else tool_names("only", only)
        if chosen == ():
            raise ConfigError("only: it is empty; name some tools, or leave it out to get them all")
        approvals = ApprovalByName(approval, approval_seconds)
        tool_names("approval", list(approvals.named), chosen)
        settings = Settings(
            target=target,
            name=target.name if name is None else name,
            only=chosen,
            prefix=prefix,
            idempotent=tool_names("idempotent", idempotent, chosen),
            poll=tool_names("poll", poll, chosen),
            approval=approvals,
            timeout_seconds=positive("timeout_seconds", timeout_seconds),
            max_result_chars=at_least(MIN_RESULT_CHARS, "max_result_chars", max_result_chars),
            start_seconds=positive("start_seconds", start_seconds),
        )
        try:
            from supervisor.tools._mcp_server import Server
        except ImportError as error:
            raise ConfigError(
                f"{'url' if command is None else 'command'}: an MCP server needs the mcp package, "
                f"2.4 or later ({error}); {install_hint('mcp')}"
            ) from None
        self.name = settings.name
        self._server = Server(settings)

    def __repr__(self) -> str:
        return f"MCP(name={self.name!r})"
