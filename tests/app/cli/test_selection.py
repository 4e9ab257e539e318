import pytest
import typer
from typer.testing import CliRunner

from clickforest.cli import selection as commands
from clickforest.cli import views
from clickforest.selection import comparison


@pytest.mark.parametrize("words", ["fm,din,lr", "fm din lr", "fm --models din,lr"])
def test_models_may_be_listed_in_any_way(words, monkeypatch):
    seen, app = [], typer.Typer()
    app.command()(commands.compare)
    monkeypatch.setattr(comparison, "compare", lambda job, models, *_: seen.append(models))
    monkeypatch.setattr(views, "comparison", print)
    assert CliRunner().invoke(app, ["job.yaml", "--models", *words.split()]).exit_code == 0
    assert seen == [["fm", "din", "lr"]]
