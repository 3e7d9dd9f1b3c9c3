"""The traversal of the tool dependency graph, whose edges are `Tool.dependencies`."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from sidelane_tools.catalog import CatalogSnapshot
from sidelane_tools.tool import Dependency, Tool
from sidelane_tools.toolsets import get_expansion
from sidelane_validation.toolset import Toolset

type EdgeFilter = Callable[[Tool, Dependency], bool]


class GraphNode(NamedTuple):
    name: str
    # None if the snapshot has no such tool, or is still building it.
    tool: Tool | None
    # The names from a root to this node, both included.
    path: tuple[str, ...]


def traverse_dependencies(
    snapshot: CatalogSnapshot,
    root_names: Iterable[str],
    should_follow: EdgeFilter,
    policy: Callable[[str], bool] | None = None,
    *,
    max_depth: int | None = None,
) -> Iterator[GraphNode]:
    """Yield `root_names` and their transitive dependencies breadth-first, each name once.

    `policy` filters only the tools of agents: no key's policy limits what a composition declares.
    With `max_depth`, a name is yielded once per depth at which it occurs, up to that path length.
    """
    queue = deque[tuple[str, ...]]()
    visited: set[tuple[str, int]] = set()

    def enqueue(parent_path: tuple[str, ...], name: str) -> None:
        key = name, 0 if max_depth is None else len(parent_path)
        if key not in visited:
            visited.add(key)
            queue.append((*parent_path, name))

    for name in root_names:
        enqueue((), name)
    while queue:
        path = queue.popleft()
        tool = snapshot.get_tool(path[-1])
        yield GraphNode(path[-1], tool, path)
        if tool is None or len(path) == max_depth:
            continue
        for dependency in tool.dependencies:
            if should_follow(tool, dependency):
                for name in _list_tool_names(snapshot, dependency):
                    if policy is None or tool.kind != "agent" or policy(name):
                        enqueue(path, name)


def list_reachable_tools(
    snapshot: CatalogSnapshot,
    roots: Iterable[Tool],
    should_follow: EdgeFilter,
    policy: Callable[[str], bool] | None = None,
) -> list[Tool]:
    """Return the existing tools that `traverse_dependencies` yields, including `roots`."""
    nodes = traverse_dependencies(snapshot, (tool.name for tool in roots), should_follow, policy)
    return [node.tool for node in nodes if node.tool]


def list_dependencies(snapshot: CatalogSnapshot, tool: Tool) -> list[Tool]:
    """Return every other tool that `tool` can call. `tool` itself need not be in `snapshot`."""
    names = (name for edge in tool.dependencies for name in _list_tool_names(snapshot, edge))
    nodes = traverse_dependencies(snapshot, names, lambda *_: True)
    return [node.tool for node in nodes if node.tool and node.name != tool.name]


def _list_tool_names(snapshot: CatalogSnapshot, dependency: Dependency) -> Iterable[str]:
    if not dependency.is_toolset:
        return (dependency.name,)
    toolset = snapshot.registry.get_record(Toolset, snapshot.org, dependency.name)
    return get_expansion(snapshot, toolset).names.values() if toolset else ()
