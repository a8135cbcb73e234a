import re
import subprocess
from pathlib import Path

import pytest

from adspark.config import conversion, placement
from adspark.config.base import Section
from tests.helpers import ROOT, read_json


@pytest.mark.slow
@pytest.mark.xdist_group("second")
def test_the_manuals_commands_run_on_spark_3_5(tmp_path):
    """Every other test runs on Spark 4. `make test-all` installs 3.5."""
    python = ROOT / ".venv/spark35/bin/python"
    version = subprocess.check_output([python, "-c", "import pyspark; print(pyspark.__version__)"], text=True)
    done = subprocess.run(
        [python, Path(__file__).with_name("run_docs.py")], cwd=tmp_path, capture_output=True, text=True
    )
    assert version.startswith("3.5") and done.returncode == 0, done.stdout[-500:] + done.stderr[-5000:]
    assert read_json(tmp_path / "evaluation/metrics.json")["calibration"] == pytest.approx(1, abs=0.15)


def test_every_config_key_is_documented():
    for schema, page in [(conversion.Config, "configuration.md"), (placement.Config, "placement.md")]:
        text = (ROOT / "docs" / page).read_text()
        for field in schema.model_fields.values():
            for section in getattr(field.annotation, "__args__", [field.annotation]):
                keys = section.model_fields if issubclass(section, Section) else []
                assert [key for key in keys if f"`{key}`" not in text] == []


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
        assert [target for target in targets if not (page.parent / target).exists()] == [], page
