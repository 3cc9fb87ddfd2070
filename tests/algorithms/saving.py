"""A model as it comes back from its file: through JSON, with read-only arrays of its own."""

import json

from algorithms.stored import flatten, read_only, restore


def reloaded(model):
    tree, arrays = flatten(model)
    copies = {name: read_only(array.copy()) for name, array in arrays.items()}
    return restore(json.loads(json.dumps(tree)), copies)
