import importlib
import sys

import pytest


@pytest.mark.parametrize("extra", ["river", "sklearn", "sktime"])
def test_a_missing_extra_names_the_install_command(extra, monkeypatch):
    for name in {extra, *(name for name in sys.modules if name.startswith(f"{extra}."))}:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, f"hedgerow.integrations.{extra}", raising=False)
    with pytest.raises(ModuleNotFoundError, match=rf'pip install "\.\[{extra}\]"'):
        importlib.import_module(f"hedgerow.integrations.{extra}")
