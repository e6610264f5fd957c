"""ONNX files as models. The onnx package reads the file; `arithmetic`, `layers` and `shapes` translate its nodes."""

from containers.formats.onnx_import import arithmetic, layers, shapes  # noqa: F401  (they fill the table)
from containers.formats.onnx_import.graph import from_onnx

__all__ = ["from_onnx"]
