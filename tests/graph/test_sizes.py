import pytest

from containers.graph.sizes import differ, most_known, symbol, unknown

N, M = symbol("N"), symbol("M")


@pytest.mark.parametrize(
    ("size", "expected"),
    [(5 + N, "N+5"), (N + 5 - N, 5), ((N + 1) * (N - 1), "N*N-1"), (6 * N * M // (2 * M), "3*N"), (N // N, 1)],
)
def test_sizes_are_simplified(size, expected):
    assert size == expected


@pytest.mark.parametrize(
    "formula",
    [lambda n, m: (n - 3) // 2 + 1, lambda n, m: (4 * n + m + 7) // 2 * m, lambda n, m: (n * m + 3) // m - 9 // n],
)
def test_the_text_of_a_size_computes_it(formula):
    for n, m in ((3, 2), (8, 5), (11, 7)):
        assert eval(str(formula(N, M)), {"N": n, "M": m}) == formula(n, m)


def test_only_a_sure_difference_counts():
    assert differ((N, 3), (N + 1, 3))
    assert differ((N,), (N, 1))
    assert not differ((N, 3), (M, N))
    assert not differ(unknown(), unknown())
    assert most_known(N, 4, M) == 4
