import numpy as np
import pytest

from containers import Accuracy, Identity
from tests.modules.support import raises
from tests.training.support import trainer_of

SCORES, LABELS = np.eye(3)[[0, 1, 2, 0, 1]], np.array([0, 1, 2, 1, 0])


def test_accuracy_merges_counts_and_skips_ignored_labels():
    first, second = Accuracy(), Accuracy()
    assert np.isnan(first.result())
    first.update(SCORES[:1], LABELS[:1])
    second.update(SCORES[1:], [1, -100, 1, 0])
    first.merge(second)
    assert (first.result(), second.result()) == (2 / 4, 1 / 3)


def test_accuracy_does_not_broadcast():
    with raises(ValueError, "(5,)", "(5, 1)"):
        Accuracy().update(SCORES, LABELS[:, None])


class Rows:
    count = 0

    def update(self, output, target):
        self.count += len(output)

    def merge(self, other):
        self.count += other.count

    def result(self):
        return self.count


def test_metrics_cover_each_whole_data_set_afresh():
    with trainer_of(Identity(), metrics=[Accuracy(), Rows()]) as trainer:
        history = trainer.fit((SCORES, LABELS), epochs=2, batch_size=3, validation=(SCORES[:4], LABELS[:4]))
    assert history.pop("loss") == pytest.approx([np.log(np.e + 2) - 3 / 5] * 2)
    assert history.pop("val_loss") == pytest.approx([np.log(np.e + 2) - 3 / 4] * 2)
    assert history == {"accuracy": [3 / 5] * 2, "rows": [5, 5], "val_accuracy": [3 / 4] * 2, "val_rows": [4, 4]}
