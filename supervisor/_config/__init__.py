"""The config file, checked whole before anything runs."""
