import sys

from scripts.reference import generate
from scripts.reference.source import Undocumented

try:
    files = generate()
except Undocumented as error:
    sys.exit(f"error: {error}")
for path, text in files.items():
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, encoding="utf-8")
