import importlib

import pytest

from parallel import fingerprint
from parallel.sources import sources_for

SCRIPT = """
import numpy as np
TABLE = np.ones(3)

def helper(x, power=2):
    return [value * TABLE for value in x] + [helper]

def make():
    kept = [1]
    class Base:
        factor = 1
        @property
        def size(self): return len(kept)
    class Own(Base):
        def compute(self, x): return helper(x), Own
    return Own(), Base, kept

layer, Base, kept = make()
"""
EDITS = [
    "layer.name = 1",
    "TABLE[1] = 2",
    "Base.factor = 2",
    "kept.append(1)",
    "helper.__defaults__ = (3,)",
    "def helper(x): return x",
    "type(layer).compute = lambda self, x: x",
]


@pytest.mark.parametrize("edit", EDITS)
def test_a_fingerprint_changes_with_all_that_a_scripts_layer_can_reach(edit):
    exec(SCRIPT, script := {"__name__": "__main__"})
    before = fingerprint(script["layer"])
    exec("unrelated = 1", script)
    assert fingerprint(script["layer"]) == before
    exec(edit, script)
    assert fingerprint(script["layer"]) != before


def test_only_a_users_modules_and_what_they_import_are_sent(tmp_path, monkeypatch):
    (tmp_path / "own_package").mkdir()
    files = {
        "own_package/__init__.py": "",
        "own_package/layers.py": "import json, numpy, containers\nfrom . import maths\ndef f():\n    import own_late",
        "own_package/maths.py": "try:\n    import own_missing\nexcept ImportError:\n    pass",
        "own_package/unused.py": "",
        "own_late.py": "",
        "own_secrets.py": "",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    for name in "own_package.layers", "own_secrets":
        importlib.import_module(name)
    assert sorted(sources_for(["own_package.layers"])) == [
        "own_late",
        "own_package",
        "own_package.layers",
        "own_package.maths",
    ]
