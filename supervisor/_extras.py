"""What to tell someone who lacks one of the package's optional dependencies."""


def install_hint(extra: str) -> str:
    """The hint installs from a clone, because the name `loop-supervisor` on PyPI is not this project's."""
    return f'in your clone of loop-supervisor, run pip install ".[{extra}]" (or the same with pipx or uv)'
