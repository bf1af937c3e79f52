"""Supervises the requests of agents that know nothing of it. It uses no HTTP framework."""
