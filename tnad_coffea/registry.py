"""Components that are selected, saved and loaded by name."""

from collections.abc import Iterator, Mapping

from tnad_coffea.errors import UnknownComponentError


class Registry[Component](Mapping[str, Component]):
    """A mapping from names to components of one kind. Looking a name up never imports or runs code.

    Args:
        kind: what the components are called in error messages, such as "encoder".
        remedy: the sentence that tells a user how to register one.

    >>> formats = Registry[str]("format", "Call register_format.")
    >>> formats.register("csv", "a reader")
    >>> formats["csv"]
    'a reader'
    """

    def __init__(self, kind: str, remedy: str) -> None:
        self._kind = kind
        self._remedy = remedy
        self._components: dict[str, Component] = {}

    def register(self, name: str, component: Component) -> None:
        """Add `component` under `name`. It replaces an earlier one, so that a notebook cell can run twice."""
        self._components[name] = component

    def __getitem__(self, name: str) -> Component:
        if name not in self._components:
            known_names = ", ".join(self._components) or "none"
            raise UnknownComponentError(
                f"No {self._kind} is registered as {name!r} (registered: {known_names}). {self._remedy}"
            )
        return self._components[name]

    def __contains__(self, name: object) -> bool:
        return name in self._components

    def __iter__(self) -> Iterator[str]:
        return iter(self._components)

    def __len__(self) -> int:
        return len(self._components)
