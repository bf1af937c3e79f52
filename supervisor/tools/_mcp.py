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

    The server starts with the first run that needs it, and is restarted or reconnected when it dies.
    A command gets only a few basic variables, those named in `pass_env`, and `env`. A URL gets `headers`,
    and the value of the variable `api_key_env` as a bearer token. `name` appears in errors.

    `only`, `idempotent` and `poll` hold the server's own names for its tools. The model sees each name
    after `prefix`. A call that the server's death interrupts is sent again only if it is `idempotent`.
    `timeout_seconds` and `max_result_chars` limit each call, and `start_seconds` limits each start.

    `approval` is True for all of the tools, a list of the server's own names, or a mapping from each name to
    True or a function of the arguments. Such a call waits for a person for up to `approval_seconds`, and is
    never sent twice.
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
