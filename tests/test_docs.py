"""The examples of the README and the manual, run as written."""

import re
import shlex
from pathlib import Path

import pandas as pd

import probrec as pr
from probrec.cli.main import main

ROOT = Path(__file__).parents[1]


def blocks(language):
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("models/*.md"))]
    text = "".join(page.read_text(encoding="utf-8") for page in pages)
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def test_python_and_command_line_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks("python"):
        exec(block, names)
    assert names["scores"]["ndcg@10"] > 0.2

    commands = [line for block in blocks("sh") for line in block.splitlines() if line.startswith("probrec ")]
    assert len(commands) >= 4
    for line in commands:
        assert main(shlex.split(line, comments=True)[1:]) == 0
    assert len(pd.read_csv("lists.csv")) == 10 * len(pr.load("shop.probrec").users)
