"""The tools that the configs in this folder use."""

from datetime import date


def today() -> date:
    """Give today's date."""
    return date.today()


def days_between(start: date, end: date) -> int:
    """Count the days from one date to another.

    Args:
        start: The first date, as YYYY-MM-DD.
        end: The last date, as YYYY-MM-DD.
    """
    return (end - start).days
