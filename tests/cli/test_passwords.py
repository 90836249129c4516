import pytest
from typer.testing import CliRunner

from hedgerow.cli import app


@pytest.mark.parametrize("before", [[], ["store"], ["serve", "--port"], ["store", "show", "a.db", "name", "more"]])
@pytest.mark.parametrize("address", ["postgresql://me:SECRET@127.0.0.1/db", "postgresql://127.0.0.1/?password=SECRET"])
def test_a_misplaced_address_is_not_quoted(before, address):
    result = CliRunner().invoke(app, [*before, address])
    assert result.exit_code == 2
    assert "SECRET" not in result.output
