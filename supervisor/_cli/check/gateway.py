"""What `supervisor serve` needs: its tokens, an address to listen on, and any upstream."""

import errno
from functools import partial

import anyio
from msgspec.structs import replace

from supervisor._cli.check.checks import Check, Plan, Result, failed, passed
from supervisor._cli.check.providers import better_base_url, explain_no_answer
from supervisor._cli.model_list import list_models
from supervisor._config.gateway import GatewayConfig, GatewayTable, read_gateway
from supervisor._config.providers import ProviderEntry
from supervisor._config.tables import Table, key, read_struct
from supervisor._config.tokens import access_warnings, read_tokens
from supervisor._server.access import check_host_is_guarded
from supervisor._views.wording import count
from supervisor.errors import ProviderError
from supervisor.providers._http import HttpProvider


def plan_gateway(plan: Plan, table: Table, providers: dict[str, ProviderEntry] | None) -> None:
    """`providers` is None if one of them could not be loaded. Then only the tokens are checked."""
    if not (given := plan.load("gateway", partial(read_struct, table, GatewayTable, "gateway"))):
        return
    failures = plan.failures
    if plan.load("gateway", partial(read_tokens, replace(given, keys={}), plan.folder)) is not None:
        for name, user in given.keys.items():  # A fault in the server's own tokens would be on each line.
            alone = replace(given, keys={name: user})
            plan.load(key("gateway.keys", name), partial(read_tokens, alone, plan.folder))
    if plan.failures > failures:
        return
    if providers is None:
        plan.add(Check("gateway", Result("skip", "not tried until every provider loads")))
        return
    if not (config := plan.load("gateway", partial(read_gateway, table, providers, folder=plan.folder))):
        return
    plan.secrets.add(config.tokens)
    plan.add(Check("gateway", partial(_try_to_listen, config)))
    for warning in access_warnings(config.tokens, config.keys, providers, config.named):
        plan.add(Check("gateway", Result("warn", warning)))
    if config.upstream is not None:
        upstream = providers["upstream"].provider
        assert isinstance(upstream, HttpProvider)
        plan.closers.append(upstream.aclose)
        plan.add(Check("gateway.upstream", partial(_try_upstream, upstream)))


async def _try_to_listen(config: GatewayConfig) -> Result:
    check_host_is_guarded(config)
    where = f"{config.host} port {config.port}"
    try:
        listener = await anyio.create_tcp_listener(local_host=config.host, local_port=config.port)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            return Result("warn", f"{where} is in use; unless that is this gateway, choose another port")
        return failed(f"cannot listen on {where}: {error.strerror}; correct host or port")
    await listener.aclose()
    tokens = f"accepts {count(len(config.tokens), 'token')}" if config.tokens else "asks for no token"
    return passed(f"it can listen on {where}, and {tokens}")


async def _try_upstream(upstream: HttpProvider) -> Result:
    """The clients bring the key and the model, so all that can be asked for is the list of models."""
    address = upstream._endpoint.url.netloc
    try:
        models = await list_models(upstream)
    except ProviderError as error:
        if error.kind == "connection":
            return failed(explain_no_answer(error, upstream, "upstream"))
        if error.kind == "auth":
            return passed(f"{address} answered, and wants each client's own key")
        if better := await better_base_url(upstream):
            return failed(f"the API is not at this address ({error}); set upstream to {better}")
        return Result("warn", f"{address} answered, but listed no models ({error}); check the address")
    return passed(f"{address} answered, and lists {count(len(models), 'model')}")
