import functools
import importlib
import uuid

import numpy as np
import pytest

import containers as nn
from parallel import Fingerprint
from parallel.marks import mark_of
from parallel.sources import sources_for
from tests.parallel.test_engines import Acting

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
    fingerprint = Fingerprint([script["layer"]])
    exec("unrelated = 1", script)
    assert not fingerprint.is_outdated()
    exec(edit, script)
    assert fingerprint.is_outdated()


@pytest.mark.parametrize(
    "edit",
    [
        "module.LATE = 1",
        "module.WHOLE = 2",
        "module.LONG = [1]",
        "module.LONG.clear()",
        "module.Own.extra = 1",
        "del module.GUARDED['lock']",
        "importlib.import_module(module.__name__ + '_late')",
    ],
)
def test_a_fingerprint_changes_when_a_layer_comes_to_reach_more(own_file, edit):
    own_file.with_stem(f"{own_file.stem}_late").touch()
    own_file.write_text(f"""
import threading
LONG = [0] * 1000
WHOLE, GUARDED, unrelated = object(), {{"lock": threading.Lock()}}, bytes(1)
class Own:
    def compute(self):
        import {own_file.stem}_late
        return GUARDED, globals().get("LATE"), globals()["WHOLE"], globals()["LONG"]
""")
    fingerprint = Fingerprint([(module := importlib.import_module(own_file.stem)).Own()])
    module.unrelated = bytes(2)
    assert not fingerprint.is_outdated()
    exec(edit, {"module": module, "importlib": importlib})
    assert fingerprint.is_outdated()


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


LAYERS = """
import functools, threading, containers
GAIN, LOCK = 1, threading.Lock()

def logged(function):
    @functools.wraps(function)
    def wrapper(x):
        with LOCK:
            return function(x)
    return wrapper

@logged
def act(x, shift=0):
    return GAIN * x + shift

STEPS = [lambda x: x]

class Own(containers.Layer):
    @property
    def scale(self):
        return 1

    def compute(self, x, context):
        with LOCK:
            super().settings()
        return self.scale * STEPS[0](act(x)), None.__eq__
"""
FILE_EDITS = [("GAIN * x", "9 * x"), ("shift=0", "shift=8"), ("return 1", "return 9"), ("self.scale *", "9 *")]


@pytest.fixture
def own_file(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("sys.dont_write_bytecode", True)  # it would miss an edit within the second
    (file := tmp_path / f"own_{uuid.uuid4().hex}.py").write_text(LAYERS)
    return file


def answer(layer, engine):
    return nn.Concat(layer, layer)(np.ones((1, 1)), engine=engine).tolist()[0]


@pytest.mark.parametrize("edit", FILE_EDITS)
def test_workers_follow_a_reload_and_no_edit_without_one(remote, own_file, edit):
    module = importlib.import_module(own_file.stem)
    own_file.write_text(LAYERS.replace(*edit))
    assert answer(module.Own(), remote) == [1, 1]
    own_file.write_text(LAYERS.replace(*edit) + "class New(Own): pass")
    assert answer(importlib.reload(module).New(), remote) == [9, 9]


@pytest.mark.parametrize(
    "patch",
    [
        "def nine(x): return factor * x\nmodule.act = nine",
        "module.act = functools.wraps(old := module.act)(lambda x: factor * old(x))",
        "module.act = module.logged(lambda x: factor * x)",
        "module.STEPS = [functools.partial(lambda by, x: by * factor * x, 1)]",
        "module.Own.compute = lambda self, x, context: (factor * x, None.__eq__)",
        "module.Own.scale = property(lambda self: factor)",
    ],
)
def test_code_that_a_script_puts_in_a_module_reaches_the_workers_and_leaves_again(remote, own_file, patch):
    module, x = importlib.import_module(own_file.stem), np.ones((1, 1))
    model, before = nn.Concat(module.Own(), module.Own()), [(own, dict(vars(own))) for own in (module, module.Own)]
    assert model(x, engine=remote).tolist() == [[1, 1]]
    exec(patch, script := {"__name__": "__main__", "module": module, "functools": functools, "factor": 9})
    assert answer(module.Own(), remote) == [9, 9]
    script["factor"] = 5
    assert answer(module.Own(), remote) == [5, 5]
    for owner, names in before:
        for name in names.keys() & {"act", "STEPS", "compute", "scale"}:
            setattr(owner, name, names[name])
    assert model(x, engine=remote).tolist() == [[1, 1]]


def test_a_function_that_a_layer_holds_is_the_one_that_was_imported(processes, own_file):
    own_file.write_text("def double(x): return 2 * x")
    layer = Acting(importlib.import_module(own_file.stem).double)
    own_file.write_text("def double(x): return x")
    assert answer(layer, processes) == [2, 2]


def test_a_librarys_function_keeps_its_mark_when_its_name_is_given_to_a_wrapper(monkeypatch):
    before, _ = mark_of(original := np.isscalar)
    monkeypatch.setattr(np, "isscalar", lambda value: original(value))
    assert mark_of(original)[0] == before != mark_of(np.isscalar)[0]


def test_a_scripts_function_that_cannot_travel_is_refused(processes, own_file):
    module = importlib.import_module(own_file.stem)
    exec("module.act = lambda x: lock and x", {"__name__": "__main__", "module": module, "lock": module.LOCK})
    with pytest.raises(TypeError, match="could not be sent to a worker"):
        answer(module.Own(), processes)
