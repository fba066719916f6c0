"""Assigns each class of a label column a keyboard key, which never changes once it is assigned."""

from hashlib import sha256

from placelens.store import Store
from placelens.utils.class_names import normalize_class_name

_KEYS = tuple("1234567890abcdefghijklmnopqrstuvwxyz")
_OTHER_CLASS = "other"  # the page gives it a fixed key


def assign_class_keys(store: Store, table: str, column: str, class_names: list[str]) -> dict[str, str]:
    """Returns the key of each class. Once all keys are taken, further classes get none.

    The catalog holds the assignments in numbered entries that are never overwritten, so concurrent replicas
    agree. It identifies a class by a hash, because `forget` must be able to erase the text of a label.
    """
    prefix = f"class_keys/{table}/{column.lower()}/"
    digests = {
        name: sha256(normalize_class_name(name).encode()).hexdigest()[:16]
        for name in class_names
        if name != _OTHER_CLASS
    }
    while True:
        entries = store.catalog.list_entries(prefix)
        keys = {digest: key for entry in entries.values() for digest, key in entry.items()}
        free_keys = [key for key in _KEYS if key not in keys.values()]
        new_classes = {digest: name for name, digest in digests.items() if digest not in keys}
        if not (new_classes and free_keys):
            return {name: keys[digest] for name, digest in digests.items() if digest in keys}
        store.catalog.put_if_absent(f"{prefix}{len(entries)}", _allocate_keys(new_classes, free_keys))


def _allocate_keys(names_by_digest: dict[str, str], free_keys: list[str]) -> dict[str, str]:
    """Returns keys by digest. A class such as 0 or 1 is its own key, and the others take keys in order."""
    keys = {digest: name.lower() for digest, name in names_by_digest.items() if name.lower() in free_keys}
    other_digests = [digest for digest in names_by_digest if digest not in keys]
    other_keys = [key for key in free_keys if key not in keys.values()]
    return keys | dict(zip(other_digests, other_keys, strict=False))
