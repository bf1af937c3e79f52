"""Prints a figure beside its target."""


def at_most(name: str, value: float, limit: float) -> None:
    print(f"{name}: {round(value, 2):g}; at most {limit:g} is {'met' if value <= limit else 'NOT MET'}")
