"""What is computed: containers, layers, losses, optimizers and the Trainer. The engines are in `parallel`."""

from containers.graph.errors import LabelError, ShapeError
from containers.graph.gradients import SparseGradient
from containers.graph.stored import Buffer, Parameter
from containers.modules.basic import Dropout, Flatten, Identity, Permute, ReLU, Tanh
from containers.modules.concat import Concat
from containers.modules.container import Sequential
from containers.modules.convolution import Conv1d, Conv2d
from containers.modules.embedding import Embedding
from containers.modules.layer import Layer
from containers.modules.linear import Linear
from containers.modules.losses import CrossEntropyLoss, Loss, MSELoss
from containers.modules.merges import Concatenate
from containers.modules.module import Module
from containers.modules.normalization import BatchNorm1d, BatchNorm2d
from containers.modules.optimizers import SGD, Adagrad, Adam, Optimizer
from containers.modules.pooling import AdaptiveAvgPool2d, AdaptiveMaxPool1d, AdaptiveMaxPool2d, AvgPool2d, MaxPool2d
from containers.modules.randomness import manual_seed
from containers.modules.towers import Towers
from containers.ops.custom import Context
from containers.training.metrics import Accuracy
from containers.training.trainer import Trainer

__all__ = [
    "SGD",
    "Accuracy",
    "Adagrad",
    "Adam",
    "AdaptiveAvgPool2d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AvgPool2d",
    "BatchNorm1d",
    "BatchNorm2d",
    "Buffer",
    "Concat",
    "Concatenate",
    "Context",
    "Conv1d",
    "Conv2d",
    "CrossEntropyLoss",
    "Dropout",
    "Embedding",
    "Flatten",
    "Identity",
    "LabelError",
    "Layer",
    "Linear",
    "Loss",
    "MSELoss",
    "MaxPool2d",
    "Module",
    "Optimizer",
    "Parameter",
    "Permute",
    "ReLU",
    "Sequential",
    "ShapeError",
    "SparseGradient",
    "Tanh",
    "Towers",
    "Trainer",
    "manual_seed",
]
