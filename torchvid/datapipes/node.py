"""A ``Loader``'s iterator, as a node of ``torchdata.nodes``. It has its own module so that torchdata loads late."""

from collections.abc import Callable, Iterator
from typing import Any

from torchdata.nodes import BaseNode


class LoaderNode(BaseNode):  # type: ignore[misc]
    """Yields one pass. ``reset`` begins another, from a saved state if it is given one."""

    def __init__(
        self,
        begin: Callable[[], Iterator[Any]],
        save: Callable[[], dict[str, Any]],
        load: Callable[[dict[str, Any]], None],
    ) -> None:
        super().__init__()
        self._begin, self._save, self._load = begin, save, load
        self.reset()

    def reset(self, initial_state: dict[str, Any] | None = None) -> None:
        super().reset(initial_state)
        if initial_state is not None:
            self._load(initial_state)
        self._items = self._begin()

    def next(self) -> Any:
        return next(self._items)

    def get_state(self) -> dict[str, Any]:
        return self._save()
