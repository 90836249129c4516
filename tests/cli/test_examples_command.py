from typer.testing import CliRunner

from hedgerow.cli import app


def test_the_examples_are_copied_and_a_users_file_is_kept(tmp_path):
    (tmp_path / "el_nino.csv").write_text("mine")
    result = CliRunner().invoke(app, ["examples", str(tmp_path)])
    assert "kept the 1 already there" in result.output
    assert (tmp_path / "el_nino.csv").read_text() == "mine"
    assert (tmp_path / "economy.csv").read_text().startswith("series,cutoff,time,y,")
    assert (tmp_path / "make_hub.py").exists()
