"""Annotations travel as words, since they may name what only a type checker imports or only a script defines."""

import types
from annotationlib import Format, ForwardRef, call_evaluate_function, get_annotations
from typing import Any, TypeAliasType


def annotated_in_words(function: types.FunctionType) -> types.FunctionType:
    """A twin of `function` for cloudpickle, which would evaluate the annotations."""
    twin = types.FunctionType(
        function.__code__, function.__globals__, function.__name__, function.__defaults__, function.__closure__
    )
    for name in "__dict__", "__doc__", "__kwdefaults__", "__module__", "__qualname__":
        setattr(twin, name, getattr(function, name))
    twin.__annotations__ = get_annotations(function, format=Format.STRING)
    return twin


def _reduce_alias(alias: TypeAliasType) -> Any:
    return TypeAliasType, (alias.__name__, call_evaluate_function(alias.evaluate_value, Format.STRING))


def _reduce_reference(reference: ForwardRef) -> Any:
    return ForwardRef, (reference.__forward_arg__,)


REDUCERS = {TypeAliasType: _reduce_alias, ForwardRef: _reduce_reference}  # the fields of a dataclass hold these
