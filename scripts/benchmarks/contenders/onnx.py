"""onnxruntime, on the export of the PyTorch twin."""

import onnxruntime

from ..job import Job, Step


def infer(job: Job) -> Step:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = job.cores
    session = onnxruntime.InferenceSession(job.folder / "model.onnx", options, providers=["CPUExecutionProvider"])
    batch, name = job.batches(), session.get_inputs()[0].name
    return lambda number: session.run(None, {name: batch(number)[0]})[0]
