"""The gateway's cost, beside bare proxies and LiteLLM's."""
