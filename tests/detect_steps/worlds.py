"""Small seeded environments: a shop's website, and a maze."""

import random

GOODS = ["kettle", "lamp", "chair", "rug", "clock", "vase", "mirror", "shelf", "basket", "stool", "candle"]
LOOKS = ["oak", "brass", "linen", "slate", "amber", "plain", "tall", "round", "woven", "glazed", "folding"]
WAYS = {"north": (0, -1), "south": (0, 1), "west": (-1, 0), "east": (1, 0)}


class Site:
    """Pages as accessibility trees of about 10,000 characters, with a clock in the middle."""

    def __init__(self, renumbers):
        self.renumbers = renumbers
        self.loads = 0
        self.first = 0

    def element(self, position):
        """The number that an element has on the page that was loaded last."""
        return self.first + position

    def load(self, page, ticked=()):
        self.loads += 1
        self.first = 1 + 1000 * self.loads * self.renumbers
        rng = random.Random(page)
        labels = [f"link 'Department of {name}s'" for name in GOODS]
        for n in range(160):
            name = f"{rng.choice(LOOKS)} {rng.choice(GOODS)}, ${rng.randrange(5, 900)}"
            labels.append(f"checkbox 'Compare the {name}' checked: {n in ticked}")
        labels.insert(80, f"StaticText 'Prices as of 09:{self.loads // 60:02}:{self.loads % 60:02}'")
        return "\n".join(f"\t[{self.element(n)}] {label}" for n, label in enumerate(labels))


class Maze:
    """A perfect maze, shown as a grid or in words, with or without a count of turns."""

    def __init__(self, seed, view, counter=""):
        self.view, self.counter = view, counter
        self.at, self.turns = (0, 0), 0
        self.doors = {(x, y): set() for x in range(7) for y in range(7)}
        rng, path = random.Random(seed), [self.at]
        self.names = dict(
            zip(self.doors, rng.sample([(a, b) for a in LOOKS for b in GOODS], 49), strict=True)
        )
        self.tour = []
        """The moves of a depth-first search of every room."""
        while path:
            here = path[-1]
            closed = [way for way in WAYS if self.doors.get(beyond(here, way)) == set()]
            if closed:
                way = rng.choice(closed)
                path.append(beyond(here, way))
                self.doors[here].add(way)
                self.doors[path[-1]].add(back(way))
                self.tour.append(way)
            elif path.pop() != (0, 0):
                self.tour.append(next(way for way in WAYS if beyond(here, way) == path[-1]))

    def wall(self):
        return next(way for way in WAYS if way not in self.doors[self.at])

    def go(self, way):
        self.turns += 1
        if way in self.doors[self.at]:
            self.at = beyond(self.at, way)
        if self.view == "grid":
            scene = "\n".join(" ".join("@" if (x, y) == self.at else "." for x in range(7)) for y in range(7))
        else:
            look, thing = self.names[self.at]
            scene = self.view.format(look=look, thing=thing, exits=", ".join(sorted(self.doors[self.at])))
        return scene + self.counter.format(up=self.turns, down=500 - self.turns)


def beyond(cell, way):
    return cell[0] + WAYS[way][0], cell[1] + WAYS[way][1]


def back(way):
    return next(other for other in WAYS if beyond(WAYS[way], other) == (0, 0))


def lap(offset):
    """Forty numbered lines of a text of 100, which wraps around."""
    numbers = [(offset + n) % 100 for n in range(40)]
    return "\n".join(
        f"{n}: the {LOOKS[n % 11]} {GOODS[n // 11]} stands by the {GOODS[n % 7]}" for n in numbers
    )
