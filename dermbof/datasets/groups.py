"""Computing the groups of images that must share a fold."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from dermbof.io.serialization import Array


def find_connected_groups(keys: Sequence[Iterable[Hashable]], pairs: Iterable[tuple[int, int]] = ()) -> Array:
    """Find the connected components of items that are linked by shared keys or by explicit pairs.

    Parameters
    ----------
    keys : sequence of iterable
        The keys of each item.
    pairs : iterable of (int, int)
        The indices of further linked items, such as duplicates.

    Returns
    -------
    ndarray of int, shape (len(keys),)
        The group of each item. Groups are numbered in order of first appearance.
    """
    first_index_by_key: dict[Hashable, int] = {}
    key_pairs = [
        (index, first_index_by_key.setdefault(key, index)) for index, item_keys in enumerate(keys) for key in item_keys
    ]
    edges = np.array([(first, second) for first, second in (*key_pairs, *pairs) if first != second])
    if not len(edges):
        return np.arange(len(keys))
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(len(keys), len(keys)))
    return csgraph.connected_components(graph, directed=False)[1].astype(int)
