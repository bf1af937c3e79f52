"""Runs as people read them: in words, as data for the dashboard, and as a report."""
