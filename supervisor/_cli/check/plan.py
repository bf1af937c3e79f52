"""From a config file to its checks."""

import os
import re
from collections.abc import Callable
from functools import partial

from supervisor._cli.check.agents import plan_agents
from supervisor._cli.check.checks import Check, Plan, Result, failed, passed
from supervisor._cli.check.gateway import plan_gateway
from supervisor._cli.check.journal import plan_journal
from supervisor._cli.check.providers import plan_providers
from supervisor._cli.check.services import plan_otel, plan_temporal, plan_webhooks
from supervisor._config.journal import read_retain
from supervisor._config.loading import load_config, load_gateway, naming, read_config_file
from supervisor._config.stop import read_stop
from supervisor._config.tables import read_struct
from supervisor._secrets import looks_like_a_key
from supervisor.errors import ConfigError
from supervisor.policy import Policy

_SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)


def make_plan(path: str, seconds: float) -> Plan:
    """Load each part of a config, which imports the code that it names, and try nothing yet.

    Raises `ConfigError` only if the file cannot be divided into its tables.
    """
    with naming(path):
        file, folder = read_config_file(path)
    plan = Plan(folder=folder, seconds=seconds)
    # The error of a user's module may quote a secret that the config does not name.
    secrets = (value.strip() for name, value in os.environ.items() if _SECRET_VARIABLE.search(name))
    plan.secrets.add(filter(looks_like_a_key, secrets))
    serves = bool(file.gateway or (file.providers and not file.agents))

    policy = plan.load("policy", partial(read_struct, file.policy, Policy, "policy"))
    plan.load("stop", partial(read_stop, file.stop, folder, "stop"))
    plan.load("retain", partial(read_retain, file.retain))
    providers = plan_providers(plan, file.providers, file.agents)
    plan_agents(plan, file, is_policy_valid=policy is not None, serves=serves)
    plan_journal(plan, file.journal)
    if serves:
        plan_gateway(plan, file.gateway, providers)
    plan_temporal(plan, file.temporal, file.journal)
    plan_webhooks(plan, file.webhooks)
    plan_otel(plan, file.otel)
    if (file.policy or file.tools or file.webhooks) and not (file.agents or serves):
        uses = "with no provider or agent, this file is for scan, hook install and serve --upstream"
        if policy is not None:
            plan.add(Check("policy", passed(f"it is valid; {uses}")))
    elif not plan.failures:
        _plan_whole(plan, path, serves=serves, has_agents=bool(file.agents))
    return plan


def _plan_whole(plan: Plan, path: str, *, serves: bool, has_agents: bool) -> None:
    """Find the faults that lie between tables, such as a limit on cost for a provider with no price."""

    def fault_of(load: Callable[[str], object]) -> str | None:
        try:
            load(path)
        except ConfigError as error:
            return str(error).removeprefix(f"{path}: ")
        return None

    if fault := fault_of(partial(load_gateway, flags={}, journal=None) if serves else load_config):
        plan.add(Check("config", failed(fault)))
    elif serves and has_agents and (fault := fault_of(load_config)):
        plan.add(Check("config", Result("warn", f"`serve` accepts it, but `run` does not: {fault}")))
