"""Removal of objects and of their replicas."""

from collections.abc import Sequence

from .._errors import StoreError
from .._types import Key
from ._client import Client, failure


class Removal(Client):
    def remove(self, key: Key, force: bool = False) -> int:
        return self.batch_remove((key,), force)[0]

    def batch_remove(self, keys: Sequence[Key], force: bool = False) -> list[int]:
        return self._results(keys, lambda h: h.remove(keys, force)[1])

    def remove_all(self, force: bool = False) -> int:
        """Returns the number removed. Leased objects go too: stale KV is worse than a miss."""
        try:
            return self._live().remove_all()
        except (StoreError, ValueError) as error:
            return failure("remove_all", error)
