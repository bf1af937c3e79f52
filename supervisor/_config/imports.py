"""Finding the functions that a config names as `module:function`."""

import importlib
import sys
import traceback
from collections.abc import Callable
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from supervisor._config.tables import suggest
from supervisor.errors import ConfigError

_LONGEST_CAUSE = 300


def import_callable(reference: str, folder: Path, where: str) -> Callable[..., Any]:
    if not callable(found := import_object(reference, folder, where)):
        raise ConfigError(f"{where}: {reference!r} is a {type(found).__name__}; name a function")
    return found


def import_object(reference: str, folder: Path, where: str) -> object:
    """`folder` goes first on `sys.path`, as a script's does, and stays for imports made later."""
    module, _, attributes = reference.partition(":")
    names = attributes.split(".")
    if module.endswith(".py") or not all(part.isidentifier() for part in (*module.split("."), *names)):
        raise ConfigError(
            f'{where}: {reference!r} is not module:function; write "mytools:run" for run() in mytools.py'
        )
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    found: Any = _import(module, folder, where)
    for name in names:
        try:
            found = getattr(found, name)
        except Exception:
            public = [one for one in dir(found) if not one.startswith("_")]
            raise ConfigError(
                f"{where}: {reference!r}: there is no {name!r}; {suggest(name, public)}"
            ) from None
    return found


def _import(module: str, folder: Path, where: str) -> ModuleType:
    top = module.partition(".")[0]
    beside = PathFinder.find_spec(top, [str(folder)])
    loaded = sys.modules.get(top)
    if loaded and beside and beside.origin and getattr(loaded, "__file__", None) != beside.origin:
        raise ConfigError(f"{where}: {beside.origin} has the name of a module already in use; rename it")
    try:
        return importlib.import_module(module)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            files = sorted(path.stem for path in folder.glob("*.py"))
            fix = f"put {module.replace('.', '/')}.py in {folder}"
            if (hint := suggest(module, files)).endswith("?"):
                fix = hint
            raise ConfigError(f"{where}: there is no module {module!r}; {fix}") from None
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename.startswith(str(folder))]
        place = f" at {Path(frames[-1].filename).name} line {frames[-1].lineno}" if frames else ""
        fix = f"install {error.name}" if isinstance(error, ModuleNotFoundError) else "fix that module"
        cause = f"{type(error).__name__}: {_clipped(' '.join(str(error).split()))}"
        raise ConfigError(f"{where}: importing {module!r} failed{place} ({cause}); {fix}") from None


def _clipped(text: str) -> str:
    """The notice has the form by which `Secrets` finds a secret that was cut in two."""
    more = len(text) - _LONGEST_CAUSE
    return f"{text[:_LONGEST_CAUSE]} [... {more:,} more characters]" if more > 0 else text
