import pytest

from containers import Concat, Identity, Linear, ReLU, Sequential, Tanh
from tests.modules.support import raises

pytestmark = pytest.mark.parametrize("kind", [Sequential, Concat])


def test_children_are_numbered(kind):
    first, second = ReLU(), Tanh()
    container = kind(first)
    assert container.add(second) is container
    assert (len(container), list(container.children)) == (2, ["0", "1"])
    assert container[0] is first
    assert container[-1] is container["1"] is list(container)[1] is second
    with pytest.raises(IndexError):
        container[2]


def test_children_are_named_by_a_dict(kind):
    container = kind({"z": Linear(2, 2, bias=False), "a": ReLU()}).add(Linear(2, 2), "last")
    assert list(container.state_dict()) == ["z.weight", "last.weight", "last.bias"]
    assert container[1] is container["a"]


@pytest.mark.parametrize(("child", "hint"), [([ReLU()], "unpack"), (ReLU, "call it"), (abs, "must be a module")])
def test_a_child_must_be_a_module(kind, child, hint):
    with raises(TypeError, f"child 1 of {kind.__name__}", hint):
        kind(Identity(), child)


@pytest.mark.parametrize("name", ["", "a.b", "0"])
def test_a_name_must_be_new_and_plain(kind, name):
    container = kind(ReLU())
    with raises(ValueError, repr(name)):
        container.add(Tanh(), name)
    assert len(container) == 1


def test_a_container_cannot_hold_itself(kind):
    container = kind(ReLU())
    with raises(ValueError, "itself"):
        container.add(Sequential(container))
