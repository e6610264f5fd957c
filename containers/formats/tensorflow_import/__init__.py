"""TensorFlow's frozen graphs as models. Only its protobuf definitions are needed, which tensorboard ships."""

from containers.formats.tensorflow_import import arithmetic, layers, shapes  # noqa: F401  (they fill the table)
from containers.formats.tensorflow_import.graph import from_tensorflow

__all__ = ["from_tensorflow"]
