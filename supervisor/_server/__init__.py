"""The gateway: an HTTP server that supervises the requests of agents that know nothing of it."""
