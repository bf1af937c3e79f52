"""What one seed puts together."""

from dataclasses import dataclass

from supervisor import Policy
from supervisor.providers import Price

USUAL = {
    "work": 7,
    "same": 4,
    "copies": 1,
    "bad": 1,
    "answer": 2,
    "finish": 0.5,
    "empty": 1,
    "loop": 2,
    "thought": 1,
    "fault": 2,
    "stall": 0.5,
}
"""How often a model makes each move."""
MODELS = [
    *[USUAL] * 8,
    *[{"work": 8, "answer": 1.5, "finish": 0.5}] * 3,
    *({move: 1} for move in ("same", "empty", "loop", "fault", "answer")),
]
MONITORS = ["stream", "turn", "signature", "progress"]
ACTS = ["pause", "pause", "steer", "steer", "send", "tick", "cancel"]


@dataclass
class Endpoint:
    moves: dict
    real_window: int | None
    """It refuses a longer request, whether or not it declares a window."""
    settings: dict


class Plan:
    children_at_once = 2

    def __init__(self, rng):
        def maybe(chance, value):
            return value if rng.random() < chance else None

        self.priced = rng.random() < 0.4
        self.endpoints = []
        for _ in range(rng.randint(1, 3)):
            window = maybe(0.35, rng.randint(400, 1500))
            settings = {
                "context_window": maybe(0.6, window),
                "price": Price(rng.randint(0, 900), rng.randint(1, 3000)) if self.priced else None,
                "spend_cap": maybe(0.4 * self.priced, rng.uniform(0, 2)),
                "max_concurrency": rng.choice([1, 8]),
                "stall_seconds": rng.choice([3, 120]),
            }
            self.endpoints.append(Endpoint(rng.choice(MODELS), window, settings))
        self.policy = Policy(
            preset=rng.choice(["chat", "agent"]),
            buffered=rng.random() < 0.2,
            strict=rng.random() < 0.2,
            on_halt="pause" if rng.random() < 0.2 else "end",
            max_reply_chars=3000,
            outage_seconds=rng.choice([5, 120]),
        )
        self.fragile = rng.sample(MONITORS, rng.choice([0, 0, 0, 1, 1, 4]))
        self.custom = rng.random() < 0.4
        self.rounds = rng.randint(1, 3)
        self.children = [rng.choice([None, "built-in", "custom"]) for _ in range(self.rounds * self.custom)]
        self.child_restart = rng.choice(["temporary", "transient"])
        self.interactive = not self.custom and rng.random() < 0.2
        self.restart = rng.choice(["temporary", "temporary", "transient", "transient", "permanent"])
        self.max_restarts = rng.randint(1, 3)
        self.check_passes = maybe(0.3, rng.choice([0.0, 0.4, 0.8]))
        """The chance that a claim passes the checklist, or None for no checklist."""

        self.turns = maybe(0.25, rng.randint(1, 12))
        # With new work between false claims, or a monitor bypassed, only a limit may end a run.
        if self.check_passes == 0 or self.fragile:
            self.turns = self.turns or 30
        self.soft_turns = maybe(0.1, rng.randint(1, 12))
        self.tokens = maybe(0.15, rng.randint(100, 4000))
        self.cost = maybe(0.4 * self.priced, rng.uniform(0.05, 2))
        self.seconds = maybe(0.15, rng.uniform(0.5, 20))
        self.mentions = rng.random() < 0.1

        self.acts = rng.choices(ACTS, k=rng.choice([0, 0, 1, 2, 4]))
        self.journal = rng.random() < 0.4
        losses = rng.choices(["shutdown", "loss", "loss", "disk full"], k=rng.randint(0, 4))
        self.interruptions = losses if self.journal else ["shutdown"] * (rng.random() < 0.05)
        self.disk_seconds = rng.choice([0, 0.002, 0.05])
        self.shutdown_seconds = rng.choice([0, 0.3, 10])

    def __repr__(self):
        return f"Plan({vars(self)})"
