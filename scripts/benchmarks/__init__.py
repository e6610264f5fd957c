"""Time Branchwise beside its peers: same model, weights, data and cores, each in a process of its own."""
