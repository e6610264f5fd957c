"""From a graph to a running program."""
