import pickle
import tracemalloc

import numpy as np
import pytest
from sklearn import metrics as sklearn

from containers import Identity, LabelError, ShapeError
from containers.training.metrics import AUC, MAE, Accuracy, MeanAbsoluteError, TopKAccuracy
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


def of(metric, output, target):
    metric.update(output, target)
    return metric.result()


def in_pieces(kind, output, target):
    """Over uneven batches in buffers that are then reused, some counted by a copy that travels and is merged."""
    here, there = kind(), kind()
    for metric, rows in zip([here, there, here, there], np.split(np.arange(len(output)), [1, 40, 40]), strict=True):
        metric.update(*(lent := (output[rows], target[rows])))
        for array in lent:
            array[...] = 0
        metric.result()
    here.merge(pickle.loads(pickle.dumps(there)))
    here.merge(kind())
    return here.result()


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_names():
    kinds = Accuracy, TopKAccuracy, AUC, MeanAbsoluteError
    assert [kind().name for kind in kinds] == ["accuracy", "top5_accuracy", "auc", "mae"]
    assert {kind(name="mine").name for kind in kinds} == {"mine"}
    assert TopKAccuracy(2).name == "top2_accuracy"


@pytest.mark.parametrize("kind", [Accuracy, TopKAccuracy, AUC, MAE])
def test_a_metric_is_nan_before_any_row_and_takes_one_output(kind):
    assert np.isnan(kind().result())
    with raises(ShapeError, "one output", "tuple"):
        kind().update((SCORES, SCORES), LABELS)


@pytest.mark.parametrize("positions", [(), (3,)])
@pytest.mark.parametrize(("kind", "k"), [(Accuracy, 1), (TopKAccuracy, 5)])
def test_class_accuracies_equal_scikit_learns(random, kind, k, positions):
    scores, labels = random.normal(size=(200, 9, *positions)), random.integers(-1, 9, (200, *positions))
    expected = sklearn.top_k_accuracy_score(labels[labels >= 0], np.moveaxis(scores, 1, -1)[labels >= 0], k=k)
    assert in_pieces(kind, scores, labels) == expected


def test_top_1_is_accuracy_also_with_ties_and_unknown_classes(random):
    scores, labels = random.integers(0, 2, (200, 4)), random.integers(-1, 5, 200)
    assert of(TopKAccuracy(1), scores, labels) == of(Accuracy(), scores, labels)
    assert of(TopKAccuracy(2), np.zeros((4, 4)), np.arange(4)) == 1 / 2


@pytest.mark.parametrize(
    ("scored", "labelled"), [((), ()), ((1,), ()), ((), (1,)), ((1,), (1,)), ((4,), (4,)), ((1, 4), (4,))]
)
@pytest.mark.parametrize("threshold", [0, 0.5])
def test_accuracy_of_one_logit_per_label(random, scored, labelled, threshold):
    scores, labels = random.integers(-2, 3, (200, *scored)) / 2, random.integers(-1, 2, (200, *labelled))
    kept = labels.ravel() >= 0
    expected = sklearn.accuracy_score(labels.ravel()[kept], scores.ravel()[kept] > threshold)
    assert in_pieces(lambda: Accuracy(threshold=threshold), scores, labels.astype("float32")) == expected


def test_nan_is_never_correct():
    scores = np.array([[np.nan, 0, 0], [1, np.nan, 0], [1, 0, 0]])
    assert of(Accuracy(), scores, [0, 0, 0]) == of(TopKAccuracy(2), scores, [0, 0, 0]) == 1 / 3
    assert of(Accuracy(), [np.nan, np.nan, 1], [0, 1, 1]) == 1 / 3
    assert np.isnan([of(AUC(), [np.nan, 0, 1], labels) for labels in ([0, 0, 1], [1, 0, 1])]).all()


@pytest.mark.parametrize("shape", [(200,), (200, 1)])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8"])
def test_auc_with_ties_equals_scikit_learns(random, shape, dtype):
    labels = random.integers(-1, 2, 200)
    scores = (3 * (random.normal(size=200) + labels)).round().astype(dtype)
    expected = sklearn.roc_auc_score(labels[labels >= 0], scores[labels >= 0])
    assert in_pieces(AUC, scores.reshape(shape), labels) == pytest.approx(expected, rel=1e-14)


def test_auc_of_class_scores_is_that_of_their_softmax(random):
    scores, labels = random.normal(size=(200, 2)), random.integers(0, 2, 200)
    expected = sklearn.roc_auc_score(labels, np.exp(scores[:, 1]) / np.exp(scores).sum(1))
    assert in_pieces(AUC, scores, labels) == pytest.approx(expected, rel=1e-14)


def test_auc_rounds_no_scores_into_ties():
    assert of(AUC(), np.float32([[1, 1e-9], [1, 2e-9]]), [0, 1]) == 1
    auc = AUC()
    auc.update(np.float32([1, 1]), [0, 1])
    assert of(auc, [1 + 1e-12], [1]) == 3 / 4


def test_auc_of_one_class_is_nan():
    assert np.isnan([of(AUC(), [1, 2], labels) for labels in ([0, 0], [1, -1])]).all()


def test_auc_keeps_little_more_than_the_scores(random):
    scores, labels = random.random((5000, 32), "float32"), random.integers(0, 2, (5000, 32))
    auc = AUC()
    tracemalloc.start()
    for batch in zip(scores, labels, strict=True):
        auc.update(*batch)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept / scores.size < 4.6
    assert auc.result() == pytest.approx(sklearn.roc_auc_score(labels.ravel(), scores.ravel()), rel=1e-12)


def test_mae_equals_scikit_learns(random):
    output, target = random.normal(size=(2, 200, 3))
    assert in_pieces(MAE, output, target) == pytest.approx(sklearn.mean_absolute_error(target, output), rel=1e-14)


def test_mae_neither_wraps_nor_rounds():
    assert of(MAE(), np.uint8([1]), np.uint8([3])) == 2
    assert of(MAE(), np.float32([2**24, 1]), np.float32([0, 0])) == 2**23 + 0.5


@pytest.mark.parametrize("kind", [Accuracy, AUC])
@pytest.mark.parametrize("label", [2, 0.5, np.nan])
def test_binary_labels_are_0_or_1(kind, label):
    with raises(LabelError, kind.__name__, f"got {label}"):
        kind().update(np.zeros(3), [-1, 1, label])


@pytest.mark.parametrize(
    ("kind", "scored", "labelled"),
    [
        (MAE, (5, 1), (5,)),
        (MAE, (5,), (5, 1)),
        (AUC, (5, 3), (5,)),
        (AUC, (5, 2), (5, 2)),
        (AUC, (5,), (4,)),
        (Accuracy, (5,), (4,)),
        (TopKAccuracy, (5,), (5,)),
    ],
)
def test_shapes_that_do_not_fit_are_named(kind, scored, labelled):
    with raises(ShapeError, str(scored), str(labelled)):
        kind().update(np.zeros(scored), np.zeros(labelled))


def test_bad_settings_are_named():
    with raises(ValueError, "k must", "0"):
        TopKAccuracy(0)
    with raises(ValueError, "threshold", "nan"):
        Accuracy(threshold=np.nan)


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
