"""Sizes that are not known until the call, such as "N" or "N+5".

A `Size` stands in for an int while a model is being built, so the same shape rules serve both. A comparison that
needs its value is false, so that check waits for the call, when the model is traced again with real sizes.
"""

import itertools
from collections import Counter
from collections.abc import Mapping
from typing import Any

Monomial = tuple[str, ...]


class Size:
    """A polynomial in symbols with whole coefficients. It equals its own text."""

    __slots__ = ("terms",)

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: (-len(term[0]), term[1] < 0, term[0])))

    def __add__(self, other: Any) -> Any:
        total = Counter(self.terms)
        total.update(_terms(other))
        return _simplest(total)

    def __mul__(self, other: Any) -> Any:
        product = Counter[Monomial]()
        for left, a in self.terms.items():
            for right, b in _terms(other).items():
                product[tuple(sorted(left + right))] += a * b
        return _simplest(product)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __floordiv__(self, other: Any) -> Any:
        return _divided(self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return _divided(other, self)

    def __lt__(self, other: object) -> bool:
        return False

    __le__ = __gt__ = __ge__ = __lt__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size | str) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __repr__(self) -> str:
        text = ""
        for monomial, coefficient in self.terms.items():
            is_alone = len(monomial) == 1 and coefficient == 1
            factors = [name if is_alone or name.isidentifier() or name[0] == "?" else f"({name})" for name in monomial]
            number = [str(abs(coefficient))] if abs(coefficient) != 1 or not monomial else []
            text += "+-"[coefficient < 0] + "*".join(number + factors)
        return text.removeprefix("+")


def symbol(name: str) -> Any:
    return Size({(name,): 1})


_unknowns = itertools.count(1)


def unknown() -> Any:
    """A size that is related to no other."""
    return symbol(f"?{next(_unknowns)}")


def differ(first: Any, second: Any) -> bool:
    """Whether two sizes, or two shapes, are sure to be unequal."""
    if first == second:
        return False
    if isinstance(first, tuple):
        return len(first) != len(second) or any(map(differ, first, second, strict=True))
    return not isinstance(first - second, Size)


def most_known(*sizes: Any) -> Any:
    """Of sizes that must turn out equal, a number if there is one."""
    return next((size for size in sizes if not isinstance(size, Size)), sizes[0])


def _terms(size: Any) -> dict[Monomial, int]:
    return size.terms if isinstance(size, Size) else {(): int(size)}


def _simplest(terms: Mapping[Monomial, int]) -> Any:
    terms = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}
    return Size(terms) if any(terms) else terms.get((), 0)


def _divided(dividend: Any, divisor: Any) -> Any:
    """The terms that divide exactly, and one new symbol for the rest."""
    if dividend == divisor:
        return 1
    whole, rest = {}, dict(_terms(dividend))
    if len(_terms(divisor)) == 1:
        ((factors, number),) = _terms(divisor).items()
        for monomial, coefficient in _terms(dividend).items():
            if Counter(factors) <= Counter(monomial) and (coefficient % number == 0 or not monomial):
                left = tuple(sorted((Counter(monomial) - Counter(factors)).elements()))
                whole[left], rest[monomial] = divmod(coefficient, number)
    if not any(coefficient for monomial, coefficient in rest.items() if monomial or isinstance(divisor, Size)):
        return _simplest(whole)
    above, below = (text if text.isalnum() else f"({text})" for text in (str(_simplest(rest)), str(divisor)))
    return symbol(f"{above}//{below}") + _simplest(whole)
