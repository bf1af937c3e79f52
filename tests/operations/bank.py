"""A tool that needs approval, as a module for real processes, and a model that calls it once."""

from tests import servers
from tests.operations.kit import ANSWER

BANK = '''
from supervisor import tool


@tool(approval=True)
def pay(account: int) -> str:
    """Pay the bill."""
    with open("effects.log", "a") as file:
        file.write(f"{account}\\n")
    return "Paid."
'''
ACCOUNT = 2**53 + 1


def respond(request):
    if request.body["messages"][-1]["role"] == "tool":
        return servers.Reply(ANSWER)
    return servers.Reply(calls=[servers.Call("pay", {"account": ACCOUNT})])
