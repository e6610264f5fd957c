"""The documentation's examples run, and its reference is complete."""

import re

import pytest

import cluster
import containers
import parallel
from tests.scripting import ROOT, run_script

PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page, tmp_path):
    examples = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert run_script(tmp_path, "\n".join(examples)).stdout


@pytest.mark.parametrize("name", containers.__all__)
def test_every_public_name_is_in_the_reference_and_has_a_docstring(name):
    assert re.search(rf"`{name}\b", (ROOT / "docs/reference.md").read_text())
    assert getattr(containers, name).__doc__


@pytest.mark.parametrize(("package", "name"), [(own, name) for own in (cluster, parallel) for name in own.__all__])
def test_the_other_packages_names_have_docstrings(package, name):
    assert getattr(package, name).__doc__
