"""Getting a job onto a cluster. This package may import `containers` and `parallel`; neither imports it."""
