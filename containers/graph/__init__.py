"""The one representation of every model: a flat list of nodes over values."""
