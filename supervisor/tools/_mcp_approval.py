"""Which calls to an MCP server's tool wait for a person."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

from jsonschema import Draft202012Validator, validators
from referencing import Registry

from supervisor._wire.schemas import with_plain_root
from supervisor.messages import ToolSchema
from supervisor.tools._approval import Approval, ApprovalRule


class Override(NamedTuple):
    """What a config's `[tools.NAME]` sets. It is an error if the server lacks a tool that is `expected`."""

    approval: Approval | None
    seconds: float | None
    expected: bool


class ServedRule(ApprovalRule):
    """A function can clear only a call that fits the tool's schema.

    A server may read `"true"` as true, or `Force` as `force`, so any other call could mean more to it than it
    does to the function. A person is asked about those.
    """

    def __init__(self, approval: Approval, seconds: float | None, schema: dict[str, Any]) -> None:
        declared = with_plain_root(ToolSchema("", "", schema)).parameters.get("properties")
        self._declared: dict[str, Any] = declared if isinstance(declared, dict) else {}
        others = schema.get("additionalProperties", not self._declared)
        self._takes_others = others is not False or "patternProperties" in schema
        self._schema = schema
        self._always = approval is True
        super().__init__(approval, seconds, tuple(self._declared), takes_others=self._takes_others)

    async def applies(self, arguments: Mapping[str, Any]) -> bool:
        if self._always or not self._fits(arguments):
            return True
        defaults = {
            name: copy.deepcopy(each["default"])
            for name, each in self._declared.items()
            if isinstance(each, dict) and "default" in each
        }
        return await super().applies(defaults | dict(arguments))

    def _fits(self, arguments: Mapping[str, Any]) -> bool:
        if arguments.keys() - self._declared.keys() and not self._takes_others:
            return False
        try:
            validator = validators.validator_for(self._schema, Draft202012Validator)
            # An empty registry, since the default one fetches any URL that a schema refers to.
            return bool(validator(self._schema, registry=Registry()).is_valid(arguments))
        except Exception:  # The schema is the server's, and may be broken in any way.
            return False
