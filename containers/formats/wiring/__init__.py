"""What every importer needs to turn another library's graph into a plain `Model`.

An importer makes a `Wiring`, and for each of its nodes calls the functions of `arithmetic`, `shapes` and `layers`,
or `Wiring.call` with any module, inside `with wiring.node(label)`. Those take and return operands of three kinds:

- a `Symbol`, for what depends on the inputs;
- a `Held`, for a weight, which becomes state of the layer that first uses it;
- a NumPy array, for a constant. One of dtype object has sizes that only the call tells. These are computed at once.
"""
