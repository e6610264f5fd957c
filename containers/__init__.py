"""What is computed: containers, layers, losses, optimizers and the Trainer. The engines are in `parallel`."""

from containers.formats.onnx_export.exporting import to_onnx
from containers.formats.onnx_import import from_onnx
from containers.formats.pytorch.child import Torch
from containers.formats.pytorch.importing import from_torch
from containers.formats.saved import load, save
from containers.formats.tensorflow_import import from_tensorflow
from containers.graph.errors import FormatError, LabelError, ShapeError
from containers.graph.gradients import SparseGradient
from containers.graph.stored import Buffer, Parameter
from containers.modules.activations import GELU, LeakyReLU, LogSoftmax, Normalize, ReLU, Sigmoid, SiLU, Softmax, Tanh
from containers.modules.attention import MultiheadAttention
from containers.modules.basic import Detach, Dropout, Identity
from containers.modules.branches import Branches, Map, Towers
from containers.modules.concat import Concat, DepthConcat
from containers.modules.config import from_config
from containers.modules.container import Sequential
from containers.modules.convolution import Conv1d, Conv2d
from containers.modules.elementary import (
    Abs,
    Cast,
    Compare,
    Cos,
    DivideWhole,
    Erf,
    Exp,
    Log,
    Pow,
    Round,
    Sign,
    Sin,
    Sqrt,
    Where,
)
from containers.modules.embedding import Embedding, EmbeddingBag
from containers.modules.functions import (
    add,
    average,
    concatenate,
    dot,
    einsum,
    maximum,
    minimum,
    multiply,
    stack,
    subtract,
)
from containers.modules.gradient_check import check_gradients
from containers.modules.layer import Layer
from containers.modules.linear import Linear
from containers.modules.loss import Loss
from containers.modules.losses import BCEWithLogitsLoss, CrossEntropyLoss, HuberLoss, L1Loss, MSELoss, PerMember
from containers.modules.masked_softmax import MaskedSoftmax
from containers.modules.measuring import Expand
from containers.modules.merges import (
    Add,
    Average,
    Concatenate,
    Divide,
    Dot,
    Maximum,
    Minimum,
    Multiply,
    Stack,
    Subtract,
)
from containers.modules.model import Model
from containers.modules.module import Module
from containers.modules.normalization import BatchNorm1d, BatchNorm2d, GroupNorm, LayerNorm, LocalResponseNorm
from containers.modules.optimizer import Optimizer
from containers.modules.optimizers import SGD, Adagrad, Adam, AdamW, RMSprop
from containers.modules.pooling import (
    AdaptiveAvgPool1d,
    AdaptiveAvgPool2d,
    AdaptiveMaxPool1d,
    AdaptiveMaxPool2d,
    AvgPool1d,
    AvgPool2d,
    MaxPool1d,
    MaxPool2d,
    Upsample,
)
from containers.modules.products import Einsum, MatMul
from containers.modules.randomness import manual_seed
from containers.modules.rectifiers import ELU, Clip, Hardsigmoid, Hardswish, PReLU, ReLU6, Softplus
from containers.modules.schedules import CosineAnnealingLR, OneCycleLR, StepLR, WarmUp
from containers.modules.selecting import ArgMax, ArgMin, Gather, Pad, ReduceMax, ReduceMin, Split
from containers.modules.shaping import Flatten, Index, Permute, ReduceMean, ReduceSum, Reshape
from containers.modules.symbols import Input, constant
from containers.modules.transposed import ConvTranspose1d, ConvTranspose2d
from containers.modules.weight import Weight
from containers.ops.user_code import Context
from containers.planning.hardware import Cluster
from containers.training.callbacks import EarlyStopping, TensorBoard
from containers.training.checkpoints.run import Checkpoints
from containers.training.data import Columns
from containers.training.history import History
from containers.training.metrics import AUC, MAE, Accuracy, MeanAbsoluteError, TopKAccuracy
from containers.training.trainer import Trainer

__all__ = [
    "AUC",
    "ELU",
    "GELU",
    "MAE",
    "SGD",
    "Abs",
    "Accuracy",
    "Adagrad",
    "Adam",
    "AdamW",
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "Add",
    "ArgMax",
    "ArgMin",
    "Average",
    "AvgPool1d",
    "AvgPool2d",
    "BCEWithLogitsLoss",
    "BatchNorm1d",
    "BatchNorm2d",
    "Branches",
    "Buffer",
    "Cast",
    "Checkpoints",
    "Clip",
    "Cluster",
    "Columns",
    "Compare",
    "Concat",
    "Concatenate",
    "Context",
    "Conv1d",
    "Conv2d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "Cos",
    "CosineAnnealingLR",
    "CrossEntropyLoss",
    "DepthConcat",
    "Detach",
    "Divide",
    "DivideWhole",
    "Dot",
    "Dropout",
    "EarlyStopping",
    "Einsum",
    "Embedding",
    "EmbeddingBag",
    "Erf",
    "Exp",
    "Expand",
    "Flatten",
    "FormatError",
    "Gather",
    "GroupNorm",
    "Hardsigmoid",
    "Hardswish",
    "History",
    "HuberLoss",
    "Identity",
    "Index",
    "Input",
    "L1Loss",
    "LabelError",
    "Layer",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LocalResponseNorm",
    "Log",
    "LogSoftmax",
    "Loss",
    "MSELoss",
    "Map",
    "MaskedSoftmax",
    "MatMul",
    "MaxPool1d",
    "MaxPool2d",
    "Maximum",
    "MeanAbsoluteError",
    "Minimum",
    "Model",
    "Module",
    "MultiheadAttention",
    "Multiply",
    "Normalize",
    "OneCycleLR",
    "Optimizer",
    "PReLU",
    "Pad",
    "Parameter",
    "PerMember",
    "Permute",
    "Pow",
    "RMSprop",
    "ReLU",
    "ReLU6",
    "ReduceMax",
    "ReduceMean",
    "ReduceMin",
    "ReduceSum",
    "Reshape",
    "Round",
    "Sequential",
    "ShapeError",
    "SiLU",
    "Sigmoid",
    "Sign",
    "Sin",
    "Softmax",
    "Softplus",
    "SparseGradient",
    "Split",
    "Sqrt",
    "Stack",
    "StepLR",
    "Subtract",
    "Tanh",
    "TensorBoard",
    "TopKAccuracy",
    "Torch",
    "Towers",
    "Trainer",
    "Upsample",
    "WarmUp",
    "Weight",
    "Where",
    "add",
    "average",
    "check_gradients",
    "concatenate",
    "constant",
    "dot",
    "einsum",
    "from_config",
    "from_onnx",
    "from_tensorflow",
    "from_torch",
    "load",
    "manual_seed",
    "maximum",
    "minimum",
    "multiply",
    "save",
    "stack",
    "subtract",
    "to_onnx",
]
