"""The config file, checked whole before anything runs."""

from supervisor._config.loading import Config, load_config

__all__ = ["Config", "load_config"]
