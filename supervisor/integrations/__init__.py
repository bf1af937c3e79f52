"""Supervise a program that already exists, in its own process."""
