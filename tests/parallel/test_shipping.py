import importlib

import numpy as np
import pytest

import containers as nn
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


def test_what_a_script_sets_in_a_module_reaches_the_workers(remote, tmp_path, monkeypatch):
    name = f"own_layers_{type(remote).__name__}"
    (tmp_path / f"{name}_config.py").write_text("import types; OPTIONS = types.SimpleNamespace(shift=0)")
    (tmp_path / f"{name}.py").write_text(f"""
import threading, containers, {name}_config as config
GAIN, LOCK, UNSET = 1, threading.Lock(), object()

def shifted(x, by=UNSET):
    return x + (config.OPTIONS.shift if by is UNSET else by) + getattr(config, "LATE", 0)

STEPS = {{"last": shifted}}

class Own(containers.Layer):
    power = 1

    def compute(self, x, context):
        with LOCK:
            return STEPS["last"](GAIN * x**self.power), None.__eq__
""")
    monkeypatch.syspath_prepend(tmp_path)
    module, x = importlib.import_module(name), np.full((1, 1), 2.0)
    model = nn.Concat(module.Own(), module.Own())
    with nn.Trainer(model, nn.MSELoss(), nn.SGD(), engine=remote, strategy="branch") as trainer:
        edits = [
            (module, "GAIN", 7),
            (module.Own, "power", 2),
            (module.config.OPTIONS, "shift", 1),
            (module.config, "LATE", 3),
        ]
        for edit, expected in zip(edits, (14, 28, 29, 32), strict=True):
            setattr(*edit)
            assert model(x, engine=remote).tolist() == trainer.predict(x).tolist() == [[expected] * 2]
