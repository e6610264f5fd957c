"""The onnx package's own test cases, for every operation that we list."""

import collections
import functools
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

from containers import FormatError
from containers.formats.onnx_import.table import OPERATIONS
from containers.graph.structures import flatten
from tests.formats.onnx_support import imported
from tests.scripting import ROOT

WHOLLY = ["Concat", "Add", "Sub", "Mul", "Sum", "Mean", "Max", "Min", "Conv"]
COUNTED_WITH = "1.24.0"


@functools.cache
def cases():
    """By operation. Those of several nodes, which spell out a larger operation in listed ones, are under "several"."""
    with warnings.catch_warnings(action="ignore"):
        everything, found = collect_testcases(), collections.defaultdict(list)
    for case in everything:
        kinds = [node.op_type for node in case.model.graph.node]
        # These expect the digits of the larger operation, which its steps do not have once each is rounded.
        is_too_fine = len(kinds) > 1 and re.search("fp16|small_log_probability", case.name)
        if set(kinds) <= set(OPERATIONS) and not is_too_fine:
            found[kinds[0] if len(kinds) == 1 else "several"].append(case)
    return found


def as_array(data):
    return onnx.numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else data


def with_constants(case, first):
    """The case's model, with its inputs from that one on as initializers."""
    proto = onnx.ModelProto.FromString(case.model.SerializeToString())
    for port, data in list(zip(proto.graph.input, case.data_sets[0][0], strict=True))[first:]:
        if isinstance(array := as_array(data), np.ndarray | np.generic):
            proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), port.name))
    return proto


def refusal(case, first, folder):
    """None if it gives the expected outputs."""
    inputs, outputs = ([as_array(data) for data in own] for own in case.data_sets[0])
    try:
        model = imported(with_constants(case, first), folder)
    except FormatError as error:
        return str(error)
    given = tuple(np.asarray(x) for x in inputs[:first])
    with np.errstate(all="ignore"):
        results = flatten(model(given[0] if len(given) == 1 else given))[0]
    for found, expected in zip(results, outputs, strict=True):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype), case.name
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(found, expected, case.rtol, case.atol, err_msg=case.name)
        else:
            np.testing.assert_array_equal(found, expected, case.name)
    return None


@functools.cache
def outcomes(operation, folder):
    """Each case also runs with its later inputs, and then all, as initializers, since that takes other roads."""
    counts = collections.Counter()
    for case in cases()[operation]:
        count = len(case.model.graph.input)
        reasons = {first: refusal(case, first, folder) for first in {count, min(count, 1), 0}}
        counts["passed" if not reasons[count] else "refused" if all(reasons.values()) else "constant"] += 1
        for reason in filter(None, reasons.values()):
            assert re.search(r"\n  \w+: .*(supported|must|needs|cannot|not offered).* \(at '", reason), case.name
    return counts


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("cases")


@pytest.mark.parametrize("operation", sorted(OPERATIONS))
def test_each_case_passes_or_is_refused_by_name(operation, folder):
    counts = outcomes(operation, folder)
    assert counts["passed"] + counts["constant"]
    assert operation not in WHOLLY or list(counts) == ["passed"]


def test_cases_of_several_nodes_pass_or_are_refused_by_name(folder):
    assert outcomes("several", folder)["passed"] > 100


@pytest.mark.skipif(onnx.__version__ != COUNTED_WITH, reason="other releases have other cases")
def test_the_manual_has_the_counts(folder):
    page = (ROOT / "docs/importing_files.md").read_text()
    total = sum((outcomes(operation, folder) for operation in OPERATIONS), collections.Counter())
    assert f"| {total.total()} | {total['passed']} | {total['constant']} | {total['refused']} |" in page
    assert f"onnx {COUNTED_WITH}" in page
