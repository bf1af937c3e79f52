"""Metrics, spans and webhooks, all made from events."""
