"""PyTorch modules, imported or as children. Only `child` and `importing` may be imported without PyTorch."""
