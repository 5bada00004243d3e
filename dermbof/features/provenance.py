"""Check whether cached features that depend on plug-ins are still valid.

The files that a plug-in reads are known only after it has run, so they cannot be part of a cache key. Each cached bag
instead refers to manifests, which list the dependencies of the run that computed it. The bag is reused only while those
dependencies are unchanged. The cache keys of later stages include the content digest of each such bag.
"""

import threading
from collections.abc import Mapping, Sequence
from functools import partial

from cachetools import LRUCache, cached

from dermbof.cache import Cache
from dermbof.core.hashing import hash_values
from dermbof.datasets.images import hash_content
from dermbof.descriptors.base import Bag
from dermbof.features.compute import compute_bags
from dermbof.features.lazy_image import LazyImage
from dermbof.features.specs import FeatureSpec
from dermbof.io.serialization import serialize_value
from dermbof.plugins.dependencies import Manifest, is_manifest_current
from dermbof.plugins.user_code import UserCode


def get_plugin_code(spec: FeatureSpec) -> list[UserCode]:
    """Return the code of each plug-in in `spec`. The list is empty if all its components are built in."""
    return [plugin.user_code for plugin in spec.plugins]


def hash_bag(bag: Bag) -> str:
    """Return a digest of the patches and features of `bag`."""
    return hash_content(serialize_value(bag))


def _compute_provenance_key(bag_key: str, bag_digest: str) -> str:
    """Return the cache key of the manifest ids of one version of a bag."""
    return hash_values(bag_key, bag_digest)


def save_provenance(cache: Cache, key: str, spec: FeatureSpec, bag: Bag) -> None:
    """Store the dependencies of `bag`, which was just computed for `spec` and is cached under `key`."""
    recorders = [code.recorder for code in get_plugin_code(spec)]
    for recorder in recorders:
        recorder.save_manifest(cache.root, partial(cache.put, "features", recorder.id))
    if recorders:
        cache.put("features", _compute_provenance_key(key, hash_bag(bag)), [recorder.id for recorder in recorders])


def load_manifests(cache: Cache, bag_digests: Mapping[str, str]) -> list[Manifest]:
    """Return the manifests of the runs that computed some bags, given the `hash_bag` of each by its cache key."""
    id_lists = (
        cache.get("features", _compute_provenance_key(key, digest)) or () for key, digest in bag_digests.items()
    )
    manifest_ids = dict.fromkeys(manifest_id for id_list in id_lists for manifest_id in id_list)
    return [manifest for manifest_id in manifest_ids if (manifest := cache.get("features", manifest_id))]


@cached(
    LRUCache(4096),
    key=lambda extraction_id, manifest_ids, _cache, _image, spec, _bag: (extraction_id, spec.key, *manifest_ids),
    condition=threading.Condition(),
)
def _are_dependencies_current(
    _extraction_id: str, manifest_ids: Sequence[str], cache: Cache, image: LazyImage, spec: FeatureSpec, bag: Bag
) -> bool:
    manifests = (cache.get("features", manifest_id) for manifest_id in manifest_ids)
    if not all(manifest and is_manifest_current(manifest) for manifest in manifests):
        return False
    if not any(code.references.has_unaudited_access for code in get_plugin_code(spec)):
        return True
    # A manifest cannot list a file that native code opens by a computed path, so one bag is recomputed and compared.
    [[(_, recomputed)]] = compute_bags([image], [[spec]])
    return isinstance(recomputed, Bag) and hash_bag(recomputed) == hash_bag(bag)


def is_bag_current(cache: Cache, key: str, spec: FeatureSpec, bag: Bag, image: LazyImage, extraction_id: str) -> bool:
    """Return whether a cached bag may be reused.

    Parameters
    ----------
    cache, key
        The cache and the key under which `bag` was found.
    spec, bag, image
        `bag` holds the features of `image` for `spec`.
    extraction_id
        Identifies one pass over the images. The dependencies of each earlier run are checked once per pass.
    """
    if not get_plugin_code(spec):
        return True
    manifest_ids = cache.get("features", _compute_provenance_key(key, hash_bag(bag)))
    return bool(manifest_ids) and _are_dependencies_current(extraction_id, manifest_ids, cache, image, spec, bag)
