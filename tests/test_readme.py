"""The README's commands and snippets, run as a newcomer would. `make` is what runs this test."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd

import clickforest
from clickforest.models.registry import models

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def shell(script, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {k: v for k, v in os.environ.items() if not k.startswith("TF_")} | {"PATH": path}
    return subprocess.run(
        ["sh", "-ec", script],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )


def test_the_commands_and_snippets(tmp_path, monkeypatch, capsys):
    [script] = [block for block in blocks("README.md", "sh") if block.startswith("clickforest")]
    done = shell(script, tmp_path)
    assert re.search(r"savedmodel +0\.\d{4}.*µs.*\n *forest +0\.\d{4}.*µs", done.stdout)
    ours = r"Wrote|Records|Table|Published|Note|Training|Growing|Refining|Exporting|Fitting"
    assert [line for line in done.stderr.splitlines() if not re.match(ours, line)] == []
    assert len(pd.read_csv(tmp_path / "scores.csv")) == 20_000

    monkeypatch.chdir(tmp_path)
    exec(*blocks("README.md", "python"))
    alone, *ranked = map(float, re.findall(r"0\.\d+", capsys.readouterr().out))
    assert 0 < alone < 1
    assert len(set(ranked)) == 2
    Path("shown.yaml").write_text(*blocks("README.md", "yaml"))
    assert "user_x_item" in clickforest.prepare("shown.yaml", "shown").schema.fields


def test_the_demo(tmp_path):
    done = shell("clickforest demo --rows 3000", tmp_path)
    assert re.search(
        r"(?s)simulated test rows.*savedmodel.*forest.*best possible +0\.\d{4}", done.stdout
    )
    assert (tmp_path / "clickforest-demo" / "run" / "report.html").exists()
    assert re.search(r"(?s)on ids alone +0\.\d{4}.*with counters +0\.\d{4}", done.stdout)


def test_the_model_in_the_manual(job, tmp_path):
    (tmp_path / "mine.py").write_text(blocks("docs/models.md", "python")[-1])
    try:
        summary = clickforest.train(
            job | {"plugins": tmp_path / "mine.py", "model": "product_mlp"}, tmp_path / "run"
        )
    finally:
        models().pop("product_mlp", None)
    assert summary["engines"]["savedmodel"]["test"]["auc"] > 0.63


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
