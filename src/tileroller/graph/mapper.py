"""What ties operations to coordinates."""

from collections.abc import Mapping

from tileroller.errors import GraphError
from tileroller.graph.hypergraph import Tag


class Mapper:
    """For each operation and role, the coordinates in that role."""

    def __init__(self, roles: Mapping[Tag, Mapping[str, tuple[Tag, ...]]]) -> None:
        self.roles = dict(roles)

    def all(self, operation: Tag, role: str) -> tuple[Tag, ...]:
        return self.roles[operation].get(role, ())

    def one(self, operation: Tag, role: str) -> Tag:
        found = self.all(operation, role)
        if len(found) != 1:
            hint = "use mapper.all" if found else "no pass has given it one yet"
            raise GraphError(f"#{operation} needs one coordinate as its {role}, and has {len(found)}; {hint}")
        return found[0]

    def operations(self, coordinate: Tag) -> list[Tag]:
        """Those connected to `coordinate`, in any role."""
        return [tag for tag, roles in self.roles.items() if any(coordinate in tags for tags in roles.values())]
