"""The kernel cache, and other processors' vector widths."""

import os
import platform
import subprocess

import pytest

from containers.kernels.machine import VECTOR_BYTES
from tests.scripting import ROOT, command, run_script

RECTIFY = """
    import numpy as np, containers
    print(containers.ReLU()(np.array([-1.0, 2.0])))
"""


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("branchwise.*")}


def test_processes_that_start_together_share_a_cache_and_mend_it(tmp_path):
    cache = tmp_path / "cache"
    options = {"env": os.environ | {"BRANCHWISE_CACHE": str(cache)}, "stdout": subprocess.PIPE, "text": True}
    racers = [subprocess.Popen(arguments, **options) for arguments in [command(tmp_path, RECTIFY)] * 3]
    assert [racer.communicate()[0] for racer in racers] == ["[0. 2.]\n"] * 3

    before = stamps(cache)
    damaged = next(path for path in before if "elementwise" in path.name)
    damaged.write_bytes(damaged.read_bytes()[:200])
    assert run_script(tmp_path, RECTIFY, BRANCHWISE_CACHE=str(cache)).stdout == "[0. 2.]\n"
    assert [path for path, stamp in stamps(cache).items() if stamp != before[path]] == [damaged]
    assert damaged.stat().st_size > 200


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    assert run_script(tmp_path, RECTIFY, BRANCHWISE_CACHE=str(tmp_path / "file" / "cache")).stdout == "[0. 2.]\n"


def test_numba_is_imported_only_to_compile(tmp_path):
    source = RECTIFY + "    import sys; print('numba' in sys.modules)"
    runs = [run_script(tmp_path, source, BRANCHWISE_CACHE=str(tmp_path / "cache")).stdout for _ in range(2)]
    assert runs == ["[0. 2.]\nTrue\n", "[0. 2.]\nFalse\n"]


def test_another_thread_may_first_use_numba_during_the_first_compilation(tmp_path):
    source = """
        import faulthandler, threading, numba, numpy as np, containers
        from containers.kernels.staging import before_compiling
        faulthandler.dump_traceback_later(120, exit=True)
        own = threading.Thread(target=lambda: print(numba.njit(lambda n: n + 1)(1)))
        before_compiling(lambda: (own.start(), own.join(1)))
        y = containers.ReLU()(np.array([-1.0, 2.0]))
        own.join()
        print(y)
    """
    assert run_script(tmp_path, source, BRANCHWISE_CACHE=str(tmp_path / "cache")).stdout == "2\n[0. 2.]\n"


def test_a_new_batch_size_compiles_nothing(tmp_path):
    source = """
        import numpy as np, containers as nn
        from containers.kernels import linker
        features = nn.Conv2d(32, 48, 3), nn.BatchNorm2d(48), nn.MaxPool2d(2)
        model = nn.Sequential(*features, nn.Flatten(), nn.Linear(768, 4))
        with nn.Trainer(model, nn.CrossEntropyLoss(), nn.Adam()) as trainer:
            for rows in (1, 2, 7, 100):
                trainer.step(np.ones((rows, 32, 10, 10), "float32"), np.zeros(rows, int))
                print(len(linker._addresses))
    """
    assert len(set(run_script(tmp_path, source).stdout.split())) == 1


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86 processors")
@pytest.mark.parametrize(("cpu", "features", "width"), [("haswell", "+avx,+avx2,+fma", 32), ("x86-64", "+sse2", 16)])
def test_narrower_vectors_agree_with_the_oracle(tmp_path, cpu, features, width):
    if width >= VECTOR_BYTES:
        pytest.skip("this processor's own vectors are no wider, and all other tests use them")
    source = f"""
        from containers.kernels.machine import VECTOR_BYTES
        from tests.oracle import assert_matches_oracle
        from tests.random_models import random_model
        assert VECTOR_BYTES == {width}
        for seed in range(40):
            assert_matches_oracle(*random_model(seed), tolerance=1e-9)
    """
    run_script(tmp_path, source, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features, PYTHONPATH=str(ROOT))
