"""The code blocks of the README and the manual run, and the manual lists what is logged."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from sb3_pg_extras import TRPO
from tests import doc_blocks
from tests.envs import Drift, Probe
from tests.support import ALL, small, update

ROOT = Path(__file__).parent.parent
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if doc_blocks.blocks(page)]
# This page's one block is a benchmark on MuJoCo.
PAGES.remove(ROOT / "docs" / "results.md")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # A script can import the files beside it.
    if page.stem == "zoo":  # Importing the zoo patches Gymnasium.
        monkeypatch.setenv("MPLBACKEND", "agg")
        subprocess.run([sys.executable, doc_blocks.__file__, page], check=True)
    else:
        doc_blocks.run_page(page)


def test_the_listed_train_keys_are_those_that_are_logged():
    logged = {key for cls in ALL for key in update(small(cls, Drift())).logger.name_to_value}
    logged |= update(small(TRPO, Probe(scale=0))).logger.name_to_value.keys()
    listed = re.findall(r"`(train/\w+)`", (ROOT / "docs" / "logging.md").read_text(encoding="utf-8"))
    assert {key for key in logged if key.startswith("train/")} == set(listed)
