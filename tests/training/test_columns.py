import ipaddress
import json
import re
import shutil
import socket
import threading
import time
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ray import data as ray_data  # Datasets are made only under the `ray` fixture, or they would start a Ray

from containers import ShapeError
from containers.training.data import Columns, feed, source_of
from parallel import Serial
from tests.modules.support import assert_states_close, raises
from tests.scripting import run_script
from tests.training.support import X, Y, fresh, trainer_of

IDS = np.arange(300) + 2**60 + 1  # no float holds these
TABLE = {"id": IDS, "a": np.linspace(0, 1, 300), "b": np.arange(300), "label": np.arange(300) % 3}
IMAGES = np.arange(300 * 6, dtype="float32").reshape(300, 2, 3)


def source(data, size=300, labelled=True):
    return source_of(data, "data", size, 32, Serial(), labelled=labelled)


def one_pass(data, size=300, labelled=True, **settings):
    with feed(source(data, size, labelled), **settings) as batches:
        return list(batches)


@pytest.fixture(params=["dict", "pandas", "arrow", "ray"])
def table_of(request):
    if request.param == "ray":
        request.getfixturevalue("ray")
        return lambda columns: ray_data.from_arrow([(whole := pa.table(columns))[:1], whole[1:]])
    return {"dict": dict, "pandas": pd.DataFrame, "arrow": pa.table}[request.param]


def test_defaults(table_of):
    [batch] = one_pass(Columns(table_of(TABLE)))
    np.testing.assert_equal(batch, ({name: TABLE[name] for name in ("id", "a", "b")}, TABLE["label"], None, 300))
    assert batch.x["id"].dtype == np.int64
    two = Columns(table_of({"y": TABLE["b"], "id": IDS}))
    np.testing.assert_equal(one_pass(two), [(IDS, TABLE["b"], None, 300)])
    np.testing.assert_equal(one_pass(two, labelled=False), [(IDS, None, None, 300)])


def test_named_columns(table_of):
    table = table_of(TABLE | {"note": ["unread"] * 300, "small": np.ones(300, "uint64")})
    [batch] = one_pass(Columns(table, {"dense": ["a", "b"], "ids": (["id", "small"], "b")}, ("label", None), "a"))
    x = {"dense": np.c_[TABLE["a"], TABLE["b"]], "ids": (np.c_[IDS, np.ones(300, int)], TABLE["b"])}
    np.testing.assert_equal(batch, (x, (TABLE["label"], None), TABLE["a"], 300))
    assert batch.x["ids"][0].dtype == np.int64


@pytest.mark.parametrize(
    ("columns", "settings", "kind", "parts"),
    [
        ({"a": [1, 2], "b": [1, 2]}, {}, ValueError, ["['a', 'b']", "Columns("]),
        ({"y": [1, 2], "label": [1, 2]}, {}, ValueError, ["['y', 'label']", "Columns("]),
        ({"y": [1, 2]}, {}, ValueError, ["no column left"]),
        ({"a": [1, 2], "y": [1, 2]}, {"inputs": ["a", "c"]}, ValueError, ["no column 'c'", "['a', 'y']"]),
        ({"a": [1, 2], "y": [1, 2]}, {"inputs": [["a"]]}, TypeError, ["a list of names"]),
        ({"a": [1, 2, None], "y": [1, 2, 3]}, {}, ValueError, ["column 'a'", "missing", "row 2"]),
        ({"a": [1, 2, np.nan], "y": [1, 2, 3]}, {}, ValueError, ["column 'a'", "missing", "row 2"]),
        ({"a": [[1, 2], [3, 4], [5, None]], "y": [1, 2, 3]}, {}, ValueError, ["column 'a'", "missing", "row 2"]),
        ({"a": [[1], [2, 3]], "y": [1, 2]}, {}, ShapeError, ["column 'a'", "differ"]),
        ({"a": ["u", "v"], "y": [1, 2]}, {}, TypeError, ["column 'a'", "strings"]),
        ({"a": [1, 2], "w": [1, -1], "y": [1, 2]}, {"weights": "w"}, ValueError, ["column 'w'", "row 1"]),
        (TABLE, {"inputs": ["id", "a"]}, ValueError, ["column 'id'", "too large"]),
        ({"a": IDS[:0], "y": IDS[:0]}, {}, ValueError, ["no rows"]),
    ],
)
def test_bad_tables(table_of, columns, settings, kind, parts):
    with raises(kind, *parts):
        one_pass(Columns(table_of(columns), **settings))


def test_columns_of_different_lengths():
    with raises(ShapeError, "'a' has (300,)", "'y' has (2,)"):
        source(Columns({"a": IDS, "y": IDS[:2]}))


def test_pandas_as_arrays():
    frame = pd.DataFrame({"id": pd.array(IDS, "Int64"), "flag": IDS % 2 == 0})
    [batch] = one_pass((frame, pd.Series([2**63 + 1, 1] * 150, dtype=object)))
    assert batch.x.tolist() == np.c_[IDS, IDS % 2 == 0].tolist() and batch.y.tolist() == [2**63 + 1, 1] * 150
    np.testing.assert_equal(one_pass(frame, labelled=False)[0].x, batch.x)
    frame.loc[7, "id"] = pd.NA
    with raises(ValueError, "column 'id' of the input", "row 7"):
        source((frame, IDS))


@pytest.mark.parametrize(
    "column",
    [
        pa.array(IMAGES.tolist()),
        pa.array(IMAGES.tolist(), pa.list_(pa.list_(pa.float32(), 3), 2)),
        pa.FixedShapeTensorArray.from_numpy_ndarray(IMAGES),
        pa.FixedShapeTensorArray.from_numpy_ndarray(IMAGES.transpose(0, 2, 1).copy().transpose(0, 2, 1)),
    ],
    ids=["lists", "fixed lists", "tensors", "permuted tensors"],
)
def test_arrow_columns_of_arrays(column):
    table = pa.table({"image": column, "y": IDS})
    np.testing.assert_equal(one_pass(pa.concat_tables([table[5:9], table[9:]]))[0].x, IMAGES[5:])


@pytest.mark.parametrize("blocks", ["numpy", "pandas"])
def test_a_datasets_tensor_columns(ray, blocks):
    dataset = ray_data.from_numpy(IMAGES)
    np.testing.assert_equal(one_pass(dataset, labelled=False)[0].x, IMAGES)
    mapped = dataset.map_batches(lambda batch: batch, batch_format=blocks, batch_size=100)
    np.testing.assert_equal(one_pass(mapped, labelled=False)[0].x, IMAGES)


def test_a_dataset_is_shuffled_in_windows_whatever_its_blocks(ray):
    def first_is_slow(batch):
        time.sleep(0.5 * (batch["id"][0] == 0))
        return batch | {"y": -batch["id"]}

    sizes = {0: 128, 1: 128, 2: 45}
    order = np.concatenate([128 * n + np.random.default_rng([3, 1, n]).permutation(sizes[n]) for n in sizes])
    for blocks in (1, 7):
        dataset = ray_data.range(301, override_num_blocks=blocks).map_batches(first_is_slow, batch_size=None)
        for expected, shuffle in (order, True), (np.arange(301), False):
            batches = one_pass(dataset, 2, seed=3, epoch=1, shuffle=shuffle)
            np.testing.assert_equal(batches, [(x, -x, None, len(x)) for x in np.split(expected, range(2, 301, 2))])
        assert not dataset.context.execution_options.preserve_order
    assert not ray_data.DataContext.get_current().execution_options.preserve_order


def test_a_small_dataset_trains_as_its_arrays_do(ray):
    def fitted(data):
        with trainer_of(model := fresh()) as trainer:
            return trainer.fit(data, epochs=2, batch_size=10, validation=data) | model.state_dict()

    dataset = ray_data.from_items([{"x": x, "y": y} for x, y in zip(X, Y, strict=True)], override_num_blocks=4)
    assert_states_close(fitted(dataset), fitted((X, Y)), 0)


def test_a_dataset_is_held_a_window_or_two_at_a_time(ray):
    window = 64 * 16 * 1024 * 4
    dataset = ray_data.range(30 * 1024, override_num_blocks=30).map_batches(
        lambda batch: {"x": np.ones((1024, 1024), "float32"), "y": batch["id"]}, batch_size=None
    )
    with feed(source(dataset, 16), shuffle=True) as batches:
        next(batches)
        tracemalloc.start()
        rows, peak = sum(batch.rows for batch in batches), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert rows == 30 * 1024 - 16 and peak < 4 * window


def test_a_dataset_is_not_run_to_count_its_rows(ray):
    assert (known := source(Columns(ray_data.range(25), "id", "id"), 10)).rows == 25 and known.batches == 3
    assert source(ray_data.range(25).map_batches(lambda _: 1 / 0)).rows is None
    with raises(ValueError, "no rows"):
        one_pass(Columns(ray_data.range(25).filter(lambda _: False), "id", "id"))


def test_leaving_a_dataset_early_stops_it(ray):
    def slow(batch):
        time.sleep(3 * (batch["id"][0] > 0))
        return batch

    before = set(threading.enumerate())
    dataset = ray_data.range(80, override_num_blocks=20).map_batches(slow, batch_size=None)
    with feed(source(Columns(dataset, "id", "id"), 1)) as batches:
        assert [next(batches).x for _ in range(4)] == [0, 1, 2, 3]
    assert not [thread for thread in set(threading.enumerate()) - before if re.search("data|Exec", thread.name)]


def test_a_dataset_runs_on_a_cluster_whose_cpus_are_all_reserved(tmp_path):
    pq.write_table(pa.table(TABLE), tmp_path / "table.parquet")
    script = f"""
        import json, os, pathlib, tempfile
        from parallel.ray_connection import quiet_home
        with tempfile.TemporaryDirectory(prefix="bw") as folder:
            os.environ.update(quiet_home(pathlib.Path(folder)), RAY_TMPDIR=folder)
            import parallel, ray.data
            from containers.training.data import Columns, feed, source_of
            from ray.cluster_utils import Cluster
            cluster = Cluster(initialize_head=True, head_node_args={{"num_cpus": 1, "include_dashboard": False}})
            cluster.add_node(num_cpus=1)

            def mark(batch):
                group = ray.get_runtime_context().get_placement_group_id()
                return {{"x": batch["id"], "y": batch["id"] * 0 + (group == reservation)}}

            found = []
            with parallel.Ray(cluster.address) as engine:
                reservation = engine.room_for_ray_tasks().placement_group.id.hex()
                for dataset in ray.data.range(300), ray.data.read_parquet({str(tmp_path / "table.parquet")!r}):
                    with feed(source_of(dataset.map_batches(mark), "data", 50, 50, engine)) as batches:
                        found.append(sum(int(batch.y.sum()) for batch in batches))
                found.append(ray.available_resources().get("CPU", 0))
                found.append("PlacementGroup" in repr([vars(step) for step in dataset._logical_plan.sources()]))
                try:
                    source_of(dataset.sort("id"), "data", 50, 50, engine)
                except parallel.CapacityError as error:
                    found.append(str(error))
            cluster.shutdown()
        print(json.dumps(found))
    """
    *found, refusal = json.loads(run_script(tmp_path, script).stdout.splitlines()[-1])
    assert found == [300, 300, 0, False]
    assert "Sort" in refusal and "reserved all 2" in refusal


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_dataset_on_the_private_ray_is_quiet_and_keeps_to_loopback(tmp_path):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("a failure would reach the network; scripts/test runs this where it cannot")
    pq.write_table(pa.table(TABLE), tmp_path / "table.parquet")
    script = f"""
        import gc, ray.data, parallel
        from containers.training.data import feed, source_of
        with parallel.Ray("local") as engine:
            dataset = ray.data.read_parquet({str(tmp_path / "table.parquet")!r}).map_batches(lambda batch: batch)
            source = source_of(dataset, "data", 50, 50, engine)
            with feed(source, shuffle=True) as batches:
                assert len(list(batches)) == 6
        try:
            source_of(dataset, "data", 50, 50, engine)
        except RuntimeError as error:
            print(error)
        del source, dataset, batches
        gc.collect()
        assert not ray.is_initialized()
    """
    trace = tmp_path / "trace"
    strace = ["strace", "-fqq", "--seccomp-bpf", "--trace=bind,connect,sendto,sendmmsg", "-s0", "-o", trace]
    result = run_script(tmp_path, script, prefix=strace)
    assert "inside `with Ray():`" in result.stdout
    assert not re.search("INFO|WARNING", result.stdout + result.stderr)
    hosts = set(re.findall(r'sin6?_port=htons\(\d+\).*?"([\d.:a-f]+)"', trace.read_text()))
    addresses = [getattr(address, "ipv4_mapped", None) or address for address in map(ipaddress.ip_address, hosts)]
    assert addresses and all(address.is_loopback for address in addresses), hosts


def test_parquet_files_with_a_tensor_column(ray, tmp_path):
    table, paths = pa.table({"image": pa.FixedShapeTensorArray.from_numpy_ndarray(IMAGES), "y": IDS}), ["a", "b"]
    for path, rows in zip(paths, (table[:5], table[5:]), strict=True):
        pq.write_table(rows, tmp_path / f"{path}.parquet")
    dataset = ray_data.read_parquet([str(tmp_path / f"{path}.parquet") for path in paths])
    np.testing.assert_equal(one_pass(dataset)[0].x, IMAGES)
