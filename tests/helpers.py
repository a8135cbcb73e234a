import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parent.parent


def read_json(path):
    return json.loads(Path(path).read_text())


def copy_logs(logs, folder, clicks=None, conversions=None, config=""):
    """The simulated logs, each through a function on pandas frames. Returns the new config's path."""
    for name, change in [("clicks", clicks), ("conversions", conversions)]:
        frame = pd.read_parquet(logs / name)
        (folder / name).mkdir(parents=True)
        (change(frame) if change else frame).to_parquet(folder / name / "all.parquet", index=False)
    (folder / "config.toml").write_text((logs / "config.toml").read_text() + config)
    return folder / "config.toml"


def in_browser(page):
    """The page's DOM once headless Chromium has loaded it, and has said how many of its images it could draw."""
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    probe = page.parent.parent / "probe.html"
    count = "document.body.append('drawn: ' + [...document.images].filter(i => i.naturalWidth).length)"
    # Without its content security policy, so that the probe runs, and so would any script that got into the page.
    probe.write_text(re.sub(r"<meta http-equiv.*", f"<script>onload = () => {count}</script>", page.read_text()))
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    command = ["chromium", *flags.split(), f"--user-data-dir={probe.parent / 'profile'}", probe.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
