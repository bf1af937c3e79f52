"""The credentials of a small team."""

OPERATOR = "operator-token-0123456789"
READER = "reader-token-0123456789"
ALICE = "alice-key-0123456789abcdef"
BOB = "bob-key-0123456789abcdef"
VARIABLES = {
    "SUPERVISOR_TOKEN": OPERATOR,
    "SUPERVISOR_READ_TOKEN": READER,
    "ALICE_TOKEN": ALICE,
    "BOB_TOKEN": BOB,
}
PRICE = {"input": 1e6, "output": 0}
"""An input token costs 1, so a scripted reply costs 11."""


def keys(**alices):
    """The `keys` of a `[gateway]` table, with more settings for one of the two users."""
    return {"alice": {"token_env": "ALICE_TOKEN", **alices}, "bob": {"token_env": "BOB_TOKEN"}}


def bearer(token, **headers):
    return {"authorization": f"Bearer {token}"} | {k.replace("_", "-"): v for k, v in headers.items()}
