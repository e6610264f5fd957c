"""Checkpoint folders that are damaged, full, taken, or somebody else's."""

import errno
import json
import os
import threading
import uuid

import fsspec
import numpy as np
import psutil
import pytest
import safetensors.numpy

import containers as nn
from containers.training.checkpoints import files, locks
from tests.modules.support import raises, unchanged
from tests.scripting import ROOT, mounting, run_script
from tests.training.stateful import At, crash, fit, new_model, new_trainer, outcome


def fit_in(folder, epochs=3, callbacks=(), **settings):
    return outcome(lambda trainer: fit(trainer, epochs=epochs, callbacks=callbacks, checkpoint_dir=folder), **settings)


def names_in(folder):
    return sorted(path.name for path in folder.iterdir() if path.is_dir())


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-40] ^= 1
    path.write_bytes(content)


@pytest.fixture
def uri(monkeypatch):
    monkeypatch.setattr(locks, "RENEW_SECONDS", 0.05)
    monkeypatch.setattr(locks, "EXPIRY_SECONDS", 1)
    return f"memory://{uuid.uuid4().hex}/run"


def test_the_last_two_are_kept_and_nothing_else_is_deleted(tmp_path):
    fit_in(tmp_path, 1)
    others = ["notes.txt", "checkpoint-000001/mine.safetensors", "checkpoint-000003/model.bin", "checkpoint-7/a"]
    for name in others:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "checkpoint-000002").write_text("a file")
    fit_in(tmp_path, 4)
    assert [(tmp_path / name).read_text() for name in others] == others
    assert sorted(path.parent.name[-1] for path in tmp_path.glob("*/branchwise.json")) == ["5", "6"]
    assert os.listdir(tmp_path / "checkpoint-000001") == ["mine.safetensors"]


@pytest.mark.parametrize("file", ["branchwise.json", "branchwise-00000.safetensors"])
@pytest.mark.parametrize("damage", [flip_a_bit, os.unlink, lambda path: os.truncate(path, 100)])
def test_a_damaged_newest_one_gives_way_to_the_one_before(file, damage, tmp_path, caplog):
    fit_in(tmp_path, 2)
    damage(tmp_path / "checkpoint-000002" / file)
    with pytest.raises(ZeroDivisionError):
        fit_in(tmp_path, callbacks=[At(crash, 7, 15)])
    (warning,) = caplog.messages
    assert f"checkpoint-000002/{file}" in warning
    assert names_in(tmp_path) == ["checkpoint-000001", "checkpoint-000003"]
    np.testing.assert_equal(fit_in(tmp_path), outcome(fit))


def test_a_run_whose_every_checkpoint_is_damaged_is_not_started_over(tmp_path):
    fit_in(tmp_path, 2)
    for path in tmp_path.glob("*/*.safetensors"):
        flip_a_bit(path)
    with raises(nn.FormatError, "every checkpoint", "checksum"):
        fit_in(tmp_path)
    assert len(names_in(tmp_path)) == 2


def test_a_first_checkpoint_that_was_never_finished_is_no_obstacle(tmp_path):
    fit_in(tmp_path, 1)
    (manifest := tmp_path / "checkpoint-000001/branchwise.json").rename(f"{manifest}.draft")
    np.testing.assert_equal(fit_in(tmp_path), outcome(fit))
    assert names_in(tmp_path) == ["checkpoint-000003", "checkpoint-000004"]


def test_a_later_format_is_refused_and_left_alone(tmp_path):
    fit_in(tmp_path, 2)
    manifest = tmp_path / "checkpoint-000002/branchwise.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 2}))
    with raises(nn.FormatError, "format version 2"):
        fit_in(tmp_path)
    assert manifest.exists()


@pytest.mark.parametrize(
    ("path", "other", "words"),
    [
        ("1", nn.Linear(12, 3).astype("float64"), "shape of '1.weight' is (2, 12) there, but (3, 12) here"),
        ("1", nn.Linear(12, 2), "dtype of '1.weight'"),
        ("1", nn.Linear(12, 2, bias=False).astype("float64"), "'1.bias' is only in the checkpoint"),
        ("0.floats.2", nn.Tanh(), "kind of module '0.floats.2' is ReLU there, but Tanh here"),
    ],
)
def test_another_models_folder_is_refused(path, other, words, tmp_path):
    fit_in(tmp_path, 1)
    (model := new_model(1)).set_submodule(path, other)
    with unchanged(model), new_trainer(model=model) as trainer:
        with raises(ValueError, "another model", words):
            fit(trainer, checkpoint_dir=tmp_path)
        with raises(ValueError, "another model", words):
            trainer.load_checkpoint(tmp_path)
    assert names_in(tmp_path) == ["checkpoint-000001"]


def test_another_optimizer_is_refused(tmp_path):
    fit_in(tmp_path, 1)
    with nn.Trainer(new_model(), nn.CrossEntropyLoss(), nn.SGD()) as trainer, raises(ValueError, "Adagrad there"):
        fit(trainer, checkpoint_dir=tmp_path)


@pytest.mark.parametrize("is_local", [True, False])
def test_a_second_live_run_is_refused(is_local, tmp_path, uri):
    folder, refusals = tmp_path if is_local else uri, []

    def intrude(_):
        with raises(RuntimeError, "another run is using") as caught:
            fit_in(folder)
        refusals.append(caught)

    np.testing.assert_equal(fit_in(folder, callbacks=[At(intrude, 9)]), outcome(fit))
    assert refusals


def test_a_uri_is_resumed_once_a_killed_runs_lease_has_run_out(uri):
    fit_in(uri, 2)
    fsspec.filesystem("memory").pipe_file(f"{uri}/branchwise.lock", b"left behind")
    np.testing.assert_equal(fit_in(uri, callbacks=[At(crash, 14)]), outcome(fit))
    assert len(fsspec.filesystem("memory").ls(uri)) == 2


def test_a_run_that_has_lost_its_lease_writes_no_more(uri):
    def take_over(_):
        fsspec.filesystem("memory").pipe_file(f"{uri}/branchwise.lock", b"another")

    with raises(RuntimeError, "another run is using"):
        fit_in(uri, callbacks=[At(take_over, 2, 3, 4)])
    assert not fsspec.filesystem("memory").glob(f"{uri}/checkpoint*")


def test_a_jobs_working_directory_is_refused(tmp_path, monkeypatch):
    (inside := tmp_path / "session_1/runtime_resources/working_dir_files/_ray_pkg_1").mkdir(parents=True)
    monkeypatch.chdir(inside)
    with raises(ValueError, "Ray deletes"):
        fit_in("run")


def test_a_full_disk_raises_and_leaves_the_earlier_ones_whole(tmp_path):
    source = f"""
        import contextlib, os, subprocess, numpy as np
        from tests.training.checkpoints.test_folder import *
        os.mkdir(disk := {str(tmp_path / "disk")!r})
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", disk], check=True)
        fit_in(disk, 2)
        with open(f"{{disk}}/filler", "wb", buffering=0) as filler:
            filler.write(bytes(1 << 20))
        try:
            fit_in(disk)
        except OSError as error:
            print(error.errno, sorted(os.listdir(disk)), error)
        os.unlink(f"{{disk}}/filler")
        np.testing.assert_equal(fit_in(disk, callbacks=[At(crash, 14)]), outcome(fit))
    """
    result = run_script(tmp_path, source, mounting(), PYTHONPATH=str(ROOT))
    assert result.stdout.startswith(f"{errno.ENOSPC} ['branchwise.lock', 'checkpoint-000001', 'checkpoint-000002', 'f")
    assert "cannot write the checkpoint" in result.stdout


def test_training_goes_on_while_one_is_written(tmp_path, monkeypatch):
    has_stepped, write = threading.Event(), files.write
    monkeypatch.setattr(files, "write", lambda *own: write(*own) if has_stepped.wait(20) else crash(None))
    with pytest.raises(ZeroDivisionError):
        fit_in(tmp_path, callbacks=[At(lambda _: has_stepped.set(), 12), At(crash, 13)])
    np.testing.assert_equal(fit_in(tmp_path, callbacks=[At(crash, 7)]), outcome(fit))


def test_a_large_array_is_cut_into_shards_that_other_tools_read(tmp_path):
    def trainer_of(seed):
        nn.manual_seed(seed)
        return nn.Trainer(nn.Embedding(300_000, 32), nn.MSELoss(), nn.SGD())

    with trainer_of(0) as first, trainer_of(1) as second:
        first.save_checkpoint(tmp_path)
        second.load_checkpoint(tmp_path / "saved-000001")
    assert first.model == second.model
    shards = [safetensors.numpy.load_file(path) for path in sorted(tmp_path.glob("*/*.safetensors"))]
    assert len(shards) == 2
    assert sum(len(rows) for shard in shards for name, rows in shard.items() if "/model/weight" in name) == 300_000


def test_saving_by_hand_replaces_only_its_own(tmp_path):
    with new_trainer() as trainer:
        with raises(FileNotFoundError, "no checkpoint"):
            trainer.load_checkpoint(tmp_path)
        fit(trainer, checkpoint_dir=tmp_path, callbacks=[At(lambda _: trainer.save_checkpoint(tmp_path), 2)])
        trainer.save_checkpoint(tmp_path), trainer.save_checkpoint(f"file://{tmp_path}")
    assert names_in(tmp_path) == ["checkpoint-000003", "checkpoint-000004", "saved-000005", "saved-000006"]
    with nn.Trainer(nn.Linear(2, 2), nn.MSELoss(), nn.SGD()) as other, raises(ValueError, "another model"):
        other.save_checkpoint(tmp_path)


def test_going_back_is_not_undone_in_silence(tmp_path):
    fit_in(tmp_path)
    with raises(ValueError, "is one checkpoint"):
        fit_in(tmp_path / "checkpoint-000002")
    with new_trainer() as trainer:
        trainer.load_checkpoint(tmp_path / "checkpoint-000002")
        with raises(ValueError, "has gone past checkpoint-000002"):
            fit(trainer, checkpoint_dir=tmp_path)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_does_not_hold_the_folder(tmp_path):
    def count_in_a_fork(_):
        if not (child := os.fork()):
            os._exit(sum("branchwise.lock" in file.path for file in psutil.Process().open_files()))
        statuses.append(os.waitpid(child, 0)[1])

    statuses = []
    fit_in(tmp_path, 1, [At(count_in_a_fork, 1)])
    assert statuses == [0]


def test_state_that_is_not_plain_data_is_named(tmp_path):
    class Keeper(At):
        def state_dict(self):
            return {"lock": threading.Lock()}

        load_state_dict = print

    with raises(TypeError, "Keeper 1/lock is a lock"):
        fit_in(tmp_path, callbacks=[Keeper(bool)])


@pytest.mark.parametrize("wrong", [3, True, "", {"keep": 0}, {"epochs": 0}, {"minutes": -1}])
def test_bad_settings_are_refused(wrong, tmp_path):
    with pytest.raises((TypeError, ValueError), match=r"checkpoint|keep|epochs|minutes"):
        fit_in(nn.Checkpoints(tmp_path, **wrong) if isinstance(wrong, dict) else wrong)
