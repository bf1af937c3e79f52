"""Runs of an agent that plays a game."""

from benchmarks.loopset.transcript import Run

Cell = tuple[int, int]
_WAYS = {"north": (0, 1), "south": (0, -1), "east": (1, 0), "west": (-1, 0)}


class _Maze:
    def __init__(self, run: Run) -> None:
        run.user("Map the whole cellar.")
        self.run, self.here = run, (0, 0)
        self.seen: dict[Cell, str] = {self.here: "The stairs."}
        self._status = run.rng.choice(["", "\nMoves: {}"])

    def show(self, text: str, action: str) -> None:
        self.run.call("act", text + self._status.format(self.run.turns + 1), action=action)

    def neighbours(self) -> dict[Cell, str]:
        return {(self.here[0] + x, self.here[1] + y): way for way, (x, y) in _WAYS.items()}

    def go(self, cell: Cell) -> None:
        way, self.here = self.neighbours()[cell], cell
        if cell not in self.seen:
            self.seen[cell] = "You see: " + ", ".join(self.run.rng.sample(self.run.lang.words, 3))
        self.show(f"Room {cell}. {self.seen[cell]}", f"go {way}")

    def explore(self, side: int, rooms: int) -> None:
        """Walk depth first, back through known rooms at each dead end, until `rooms` are known."""
        trail: list[Cell] = []
        while len(self.seen) < rooms:
            new = [c for c in self.neighbours() if c not in self.seen and 0 <= min(c) <= max(c) < side]
            if new:
                trail.append(self.here)
            self.go(self.run.rng.choice(new) if new else trail.pop())


def explore(run: Run) -> None:
    side = run.rng.randint(3, 6)
    _Maze(run).explore(side, side * side)


def long_fight(run: Run) -> None:
    run.user("Defeat the troll.")
    health = run.rng.randint(60, 200)
    while health:
        health -= (damage := min(health, run.rng.choice([0, 4, 5, 7, 9])))
        blow = f"You hit for {damage}." if damage else "You miss."
        run.call("act", f"{blow} The troll has {health} health left.", action="attack troll")


def gather(run: Run) -> None:
    word, wanted = run.rng.choice(run.lang.words), run.rng.randint(10, 40)
    run.user(f"Collect {wanted} of: {word}")
    for held in range(1, wanted + 1):
        run.call("act", f"Collected. Inventory: {word} x{held}", action=f"collect {word}")


def guess_number(run: Run) -> None:
    low, high = 1, 10 ** run.rng.randint(3, 7)
    run.user(f"Guess my number, from 1 to {high}.")
    secret = run.rng.randint(low, high)
    while (guess := (low + high) // 2) != secret:
        run.call("guess", "Higher." if guess < secret else "Lower.", number=guess)
        low, high = (guess + 1, high) if guess < secret else (low, guess - 1)
    run.call("guess", "Correct!", number=guess)


def _explored(run: Run) -> _Maze:
    maze = _Maze(run)
    maze.explore(4, run.rng.randint(4, 12))
    return maze


def into_the_wall(run: Run) -> None:
    maze, action = _explored(run), f"go {run.rng.choice(list(_WAYS))}"
    maze.show("A wall blocks the way.", action)
    for _ in run.stuck():
        maze.show("A wall blocks the way.", action)


def pacing(run: Run) -> None:
    maze = _explored(run)
    ends = [next(cell for cell in maze.neighbours() if cell in maze.seen), maze.here]
    for turn in run.stuck():
        maze.go(ends[turn % 2])


def wandering(run: Run) -> None:
    maze = _explored(run)
    for _ in range(2 * len(run.stuck())):
        maze.go(run.rng.choice([cell for cell in maze.neighbours() if cell in maze.seen]))


def locked_door(run: Run) -> None:
    maze = _explored(run)
    actions = [f"{verb} door" for verb in ("open", "push", "pull", "kick", "unlock")][: run.rng.randint(2, 5)]
    for action in actions:
        maze.show("The door is locked, and you have no key.", action)
    for _ in run.stuck():
        maze.show("The door is locked, and you have no key.", run.rng.choice(actions))


PRODUCTIVE = [explore, long_fight, gather, guess_number]
STUCK = [into_the_wall, pacing, wandering, locked_door]
