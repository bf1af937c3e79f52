"""`with_setup.py CODE ARGUMENT...` runs that Python, and then `supervisor` with those arguments."""

import runpy
import sys

exec(sys.argv.pop(1), {})
runpy.run_module("supervisor", run_name="__main__")
