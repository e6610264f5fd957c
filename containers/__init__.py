"""What is computed: containers, layers, losses, optimizers and the Trainer. The engines are in `parallel`."""

from containers.graph.errors import LabelError, ShapeError
from containers.graph.stored import Buffer, Parameter
from containers.modules.basic import Dropout, Flatten, Identity, ReLU, Tanh
from containers.modules.concat import Concat
from containers.modules.container import Sequential
from containers.modules.convolution import Conv2d
from containers.modules.layer import Layer
from containers.modules.linear import Linear
from containers.modules.losses import CrossEntropyLoss, Loss, MSELoss
from containers.modules.module import Module
from containers.modules.normalization import BatchNorm1d, BatchNorm2d
from containers.modules.optimizers import SGD, Adam, Optimizer
from containers.modules.pooling import AdaptiveAvgPool2d, AvgPool2d, MaxPool2d
from containers.modules.randomness import manual_seed
from containers.ops.custom import Context
from containers.training.metrics import Accuracy
from containers.training.trainer import Trainer

__all__ = [
    "SGD",
    "Accuracy",
    "Adam",
    "AdaptiveAvgPool2d",
    "AvgPool2d",
    "BatchNorm1d",
    "BatchNorm2d",
    "Buffer",
    "Concat",
    "Context",
    "Conv2d",
    "CrossEntropyLoss",
    "Dropout",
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
    "ReLU",
    "Sequential",
    "ShapeError",
    "Tanh",
    "Trainer",
    "manual_seed",
]
