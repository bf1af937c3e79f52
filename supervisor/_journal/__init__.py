"""Durable storage of runs. `Journal` serves a supervisor, and a `Store` is the database behind it."""
