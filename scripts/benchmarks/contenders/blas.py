"""NumPy's matrix product, for a model that is one Linear without a bias."""

from ..job import Job, Step


def multiply(job: Job) -> Step:
    batch, [weight] = job.batches(), job.weights().values()
    return lambda number: batch(number)[0] @ weight.T
