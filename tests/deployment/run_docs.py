"""Runs the manual's `adspark` commands and Python examples, in order, in one Spark session, in this folder."""

import re
import shlex
import sys
from pathlib import Path

from adspark.cli import main

ROOT = Path(__file__).parents[2]
PAGES = [
    "README.md",
    *(f"docs/{name}.md" for name in ("commands", "store", "operations", "revenue", "placement", "python")),
]

for page in PAGES:
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S):
        if language == "python":
            exec(block, {})
        elif language == "toml" and (name := re.match(r"# (\S+\.toml)\n", block)):
            Path(name[1]).write_text(block)
        elif language == "sh":
            for line in re.findall(r"^adspark .*", block.replace("\\\n", ""), re.M):
                print("$", line, flush=True)
                sys.argv = shlex.split(line, comments=True)
                try:
                    main()
                except SystemExit as stopped:
                    if stopped.code:
                        raise
