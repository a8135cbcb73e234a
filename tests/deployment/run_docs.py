"""Runs the manual's `adspark` commands and Python examples, in order, in one Spark session, in this folder."""

import re
import shlex
import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

from adspark.cli import main

ROOT = Path(__file__).parents[2]
PAGES = [
    "README.md",
    *(f"docs/{name}.md" for name in ("commands", "store", "operations", "revenue", "placement", "python")),
]


def follow(page):
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S):
        if language == "python":
            exec(block, {})
        elif language == "toml" and (name := re.match(r"# (\S+\.toml)\n", block)):
            Path(name[1]).write_text(block)
        elif language == "sh":
            for line in re.findall(r"^adspark .*", block.replace("\\\n", ""), re.M):
                print("$", line, flush=True)
                run(*line.split(" > "))


def run(command, file=None):
    sys.argv = shlex.split(command, comments=True)
    with ExitStack() as stack:
        if file:
            stack.enter_context(redirect_stdout(stack.enter_context(open(file, "w"))))
        try:
            main()
        except SystemExit as stopped:
            if stopped.code:
                raise


for page in sys.argv[1:] or PAGES:
    follow(page)
