"""The examples of the README and the manual, run as written."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import probrec as pr
from probrec.cli.main import main

ROOT = Path(__file__).parents[1]


def blocks(language):
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("models/*.md"))]
    text = "".join(page.read_text(encoding="utf-8") for page in pages)
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.mark.slow
def test_python_and_command_line_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks("python"):
        exec(block, names)
    assert names["scores"]["ndcg@10"] > 0.2

    commands = [
        line
        for block in blocks("sh")
        for line in block.replace("\\\n", "").splitlines()
        if line.startswith("probrec ")
    ]
    assert len(commands) >= 4
    for line in commands:
        assert main(shlex.split(line, comments=True)[1:]) == 0
    assert len(pd.read_csv("lists.csv")) == 20 * len(pr.load("shop.probrec").users)


@pytest.mark.slow
def test_the_reference_builds(tmp_path):
    subprocess.run([sys.executable, ROOT / "docs" / "reference.py", tmp_path], check=True)
    page = (tmp_path / "probrec.html").read_text(encoding="utf-8")
    assert all(f'id="{name}"' in page for name in ("fit", "read", "Fit.recommend", "Fit.update"))


def test_the_catalogue_shows_what_the_protocols_say():
    catalogue = runpy.run_path(ROOT / "docs" / "catalogue.py")
    assert catalogue["table"]() in catalogue["PAGE"].read_text("utf-8"), "Run make docs."


def test_links_lead_somewhere():
    for page in (
        ROOT / "README.md",
        *(x for folder in ("docs", "models", "inference") for x in ROOT.glob(f"{folder}/*.md")),
    ):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings], (
                    page,
                    anchor,
                )
