"""Where batches come from: arrays, iterables, tables and Ray Datasets."""

from containers.training.data.choosing import is_batched, source_of
from containers.training.data.columns import Columns
from containers.training.data.feeding import feed
from containers.training.data.numbers import checked_weights
from containers.training.data.source import Batch, Source

__all__ = ["Batch", "Columns", "Source", "checked_weights", "feed", "is_batched", "source_of"]
