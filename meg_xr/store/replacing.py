"""Replace the toolkit's part of a zarr store in one step, leaving the user's part where it is.

No file system can be relied on to swap two folders, and an object store cannot rename at all. So a changed
array's chunks are put beside the old ones, under the other of zarr's two ways of naming chunks, and the one
file that tells readers which to use, the root's, is replaced. Until then they see the old dataset whole.
"""

import json
import posixpath
from collections.abc import Callable, Iterable
from typing import NoReturn

from meg_xr.errors import InputError
from meg_xr.store.contents import (
    METADATA,
    PENDING,
    Contents,
    Node,
    chunk_files,
    consolidated,
    is_array,
    metadata_file,
)

_NAMINGS = [{"name": name, "configuration": {"separator": "/"}} for name in ("default", "v2")]


def replace_contents(old: Contents, new: Contents, before_change: Callable[[], None]) -> None:
    """Move the staged store ``new`` into ``old``, or refuse, naming what of the user's would be lost."""
    store, ours = old.store, set(old.own_files())
    states = {path: old.state(path) for path in old.arrays}
    _require_room(old, new, old.files - ours, [path for path in states if states[path] == "edited"])
    nodes, moves = dict[str, Node](), dict[str, str]()
    for path, node in new.nodes.items():
        nodes[path] = node | {"attributes": node["attributes"] | old.added_attrs(path)}
        if is_array(node) and path in states and path in old.nodes:
            naming = _NAMINGS[old.nodes[path]["chunk_key_encoding"]["name"] == "default"]
            if states[path] == "intact" and _same_values(old, new, path):
                nodes[path]["chunk_key_encoding"] = old.nodes[path]["chunk_key_encoding"]
                continue
            nodes[path]["chunk_key_encoding"] = naming
        if is_array(node):
            moves |= dict(zip(new.chunks(path), chunk_files(path, nodes[path]), strict=True))
    kept = _users_nodes(old, new, old.files - ours)
    outdated = [path for path in old.written if path and path not in kept]
    outdated = [path for path in outdated if nodes.get(path) != old.described.get(path)]

    def remove(files: Iterable[str]) -> None:
        for file in sorted(files):
            store.remove(file, prune=True)

    if moves or outdated:
        store.write_record(PENDING, sorted({*old.pending, *old.arrays, *new.arrays}))
        if "" in old.nodes:  # the nodes' own files may hold attributes that the root does not know yet
            store.write(
                METADATA, consolidated({p: old.nodes[p] for p in old.written if p in old.nodes} | kept)
            )
    in_use = {file for path in old.arrays for file in old.chunks(path)}
    spare = {file for file in ours if posixpath.basename(file) not in (METADATA, PENDING)} - in_use
    remove(spare)
    twins = old.by_content()
    for source in sorted(moves.keys() & new.files):
        if new.store.exists(source):
            store.take(new.store, source, moves[source])
        else:  # it was not staged, because the old store has the same bytes
            store.write(moves[source], store.read(twins[new.digest(source)]) or b"")
    if new.written != old.written:
        before_change()
    # A reader who ignores the root's summary may meanwhile miss a variable, but never gets some of each run.
    remove(map(metadata_file, outdated))
    if (root := consolidated(kept | nodes)) != store.read(METADATA):
        store.write(METADATA, root)
    for path in sorted(nodes):
        if path and nodes[path] != old.described.get(path):
            store.write(metadata_file(path), json.dumps(nodes[path]).encode())
    remove(in_use - {file for path in new.arrays for file in chunk_files(path, nodes[path])})
    store.remove(PENDING)


def _same_values(old: Contents, new: Contents, path: str) -> bool:
    before, after = old.written.get(path, {}), new.written.get(path, {})
    if before and after and not old.is_listed:
        before = old.entry(path)
    return all(before.get(part) == after.get(part) for part in ("layout", "chunks"))


def _require_room(old: Contents, new: Contents, foreign: set[str], edited: list[str]) -> None:
    def refuse(what: str, path: str, why: str) -> NoReturn:
        raise InputError(
            f"{what} {old.store.url(path).rstrip('/')} {why}. Nothing was replaced. Copy it elsewhere, "
            "remove it here, and run again."
        )

    for path in edited:
        refuse("The variable", path, "has been changed since meg_xr wrote it")
    for path in {*old.written, *new.nodes}:
        wanted = new.nodes.get(path, {}).get("attributes", {})
        for name, value in old.added_attrs(path).items():
            if wanted.get(name, value) != value:
                refuse(f"The attribute {name!r} of", path, "was not written by meg_xr, which needs that name")
            if path not in new.nodes and path in old.arrays:
                refuse(
                    f"The attribute {name!r} of", path, "would be lost, as that variable is no longer made"
                )
    for path, node in new.nodes.items():
        theirs = old.nodes.get(path) if path not in old.written else None
        if path in foreign or (theirs and (is_array(node) or is_array(theirs))):
            refuse("The item", path, "was not written by meg_xr, which needs that name")
        if not theirs and metadata_file(path) in foreign and path:
            refuse("The file", metadata_file(path), "was not written by meg_xr, which needs that name")
        if is_array(node) and path not in old.written:
            for file in foreign.intersection(chunk_files(path, node)):
                refuse("The file", file, "was not written by meg_xr, which needs that name")
    for path, node in old.nodes.items():
        group = posixpath.dirname(path)
        if path in old.written or not is_array(node):
            continue
        sizes = {
            dim: size
            for other in new.arrays
            if posixpath.dirname(other) == group
            for dim, size in _sizes(new.nodes[other]).items()
        }
        for dim, size in _sizes(node).items():
            if sizes.get(dim, size) != size or not _same_values(old, new, posixpath.join(group, dim)):
                refuse("Your variable", path, f"runs along {dim!r}, whose labels this run changes")


def _sizes(node: Node) -> dict[str, int]:
    pairs = zip(node.get("dimension_names") or [], node["shape"], strict=False)
    return {dim: size for dim, size in pairs if dim}


def _users_nodes(old: Contents, new: Contents, foreign: set[str]) -> dict[str, Node]:
    """The nodes that stay although the new dataset lacks them: the user's, and the groups that hold those."""
    kept: dict[str, Node] = {}
    for path in sorted(old.nodes.keys() - new.nodes.keys()):
        node, group = old.nodes[path], posixpath.dirname(path)
        parent = kept.get(group) or new.nodes.get(group)
        if path in old.written:
            holds = any(file.startswith(f"{path}/") for file in foreign)
            holds |= any(
                old.added_attrs(other) for other in old.written if f"{other}/".startswith(f"{path}/")
            )
            stays = holds and not is_array(node)
        else:
            # xarray refuses a whole group for one array without dimension names, unless it goes unmentioned.
            stays = not (is_array(node) and group in new.nodes and len(_sizes(node)) < len(node["shape"]))
        if stays and parent and not is_array(parent):
            kept[path] = node
    return kept
