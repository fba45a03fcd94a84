"""Redraw docs/pictures by running the tutorial's own code: `python docs/draw.py`."""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path

import matplotlib

DOCS = Path(__file__).resolve().parent
EXAMPLE = re.compile(r"```python\n(.*?)```", re.DOTALL)


def main() -> None:
    matplotlib.use("agg")
    matplotlib.rcdefaults()  # a personal style must not reach the manual
    code = "\n".join(EXAMPLE.findall((DOCS / "tutorial.md").read_text("utf-8")))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(DOCS.parent / "examples", "examples")
        exec(compile(code, "tutorial.md", "exec"), {})
        for picture in Path().glob("*.png"):
            shutil.copyfile(picture, DOCS / "pictures" / picture.name)


if __name__ == "__main__":
    main()
