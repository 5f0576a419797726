"""The manual's examples run as printed."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def run_examples(page: Path) -> None:
    """Run a page's Python blocks, in one namespace, and its `jaxreg` commands, in page order."""
    text = page.read_text(encoding="utf-8")
    namespace = {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        if language == "python":
            # Blank lines in front make a traceback point at the page's own line.
            padding = "\n" * text.count("\n", 0, block.start(2))
            exec(compile(padding + code, page, "exec"), namespace)
        else:
            for line in code.replace("\\\n", " ").splitlines():
                if line.startswith("jaxreg "):
                    subprocess.run(
                        f"{shlex.quote(sys.executable)} -m {line}", shell=True, check=True
                    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    # A process for each page, since examples switch float64 on for good.
    environment = os.environ | {"MPLBACKEND": "agg", "XDG_CACHE_HOME": str(tmp_path / "cache")}
    subprocess.run(
        [sys.executable, "-W", "error", __file__, page], cwd=tmp_path, env=environment, check=True
    )


if __name__ == "__main__":
    run_examples(Path(sys.argv[1]))
