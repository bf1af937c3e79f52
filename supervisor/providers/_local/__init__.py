"""Hugging Face chat models, in this process. Only `engine` and `loading` touch torch, and only when used."""
