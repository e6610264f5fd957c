"""The manual lists exactly the operations that the importers have."""

import re

import pytest

from containers.formats.onnx_import.table import OPERATIONS as ONNX
from containers.formats.tensorflow_import.table import OPERATIONS as TENSORFLOW
from tests.scripting import ROOT


@pytest.mark.parametrize(("heading", "table"), [("ONNX", ONNX), ("TensorFlow", TENSORFLOW)], ids=["onnx", "tensorflow"])
def test_the_list_is_the_codes(heading, table):
    page = (ROOT / "docs/importing_files.md").read_text()
    listed = re.search(rf"## {heading} operations\n\n(.*?)\.\n", page, re.DOTALL)[1]
    assert re.split(r",\s", listed) == sorted(table, key=str.lower)
