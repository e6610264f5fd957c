import json
import pickle

import pytest

from containers.training.history import History
from tests.modules.support import raises
from tests.scripting import run_script


def history_of(epochs, *names):
    history = History()
    for epoch in range(epochs):
        history.add({name: epoch + offset for offset, name in enumerate(names)})
    return history


def test_it_is_a_dict_of_lists():
    history = history_of(2, "loss", "val_loss")
    assert history == {"loss": [0, 1], "val_loss": [1, 2]}
    assert json.loads(json.dumps(history)) == pickle.loads(pickle.dumps(history)) == history


def test_training_and_validation_share_a_panel():
    history = history_of(2, "loss", "auc", "val_loss", "val_mae")
    history.first_epoch = 4
    drawn = {
        panel.get_title(): {line.get_label(): line.get_xydata().tolist() for line in panel.lines}
        for panel in history.plot().axes
    }
    assert drawn == {
        "loss": {"training": [[4, 0], [5, 1]], "validation": [[4, 2], [5, 3]]},
        "auc": {"training": [[4, 1], [5, 2]]},
        "mae": {"validation": [[4, 3], [5, 4]]},
    }


@pytest.mark.parametrize("epochs", [1, 2, 3, 21])
def test_epochs_are_whole_numbers(epochs):
    (panel,) = history_of(epochs, "loss").plot().axes
    first, last = panel.get_xlim()
    ticks = [tick for tick in panel.get_xticks() if first <= tick <= last]
    assert ticks
    assert all(tick == int(tick) for tick in ticks)


def test_names_are_plain_text(tmp_path):
    names = "_hidden", r"$\nonsense{$", "loss", "cost in $"
    figure = history_of(2, *names).plot(tmp_path / "run.png")
    assert tuple(panel.get_title() for panel in figure.axes) == names
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


def test_an_empty_history_has_no_plot():
    with raises(ValueError, "no epoch"):
        History().plot()


def test_matplotlib_is_imported_late_and_pyplot_never(tmp_path):
    source = """
        import sys
        from containers.training.history import History

        print("matplotlib" in sys.modules)
        History(loss=[1.0]).plot(__file__ + ".svg")
        print("matplotlib" in sys.modules, "matplotlib.pyplot" in sys.modules)
    """
    assert run_script(tmp_path, source).stdout.split() == ["False", "True", "False"]
