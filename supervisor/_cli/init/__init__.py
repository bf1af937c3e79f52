"""`supervisor init`, which writes a first config for the servers and keys that the environment names."""
