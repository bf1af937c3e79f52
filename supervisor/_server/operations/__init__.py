"""The operator's side of the server: the API under /api, and the dashboard."""
