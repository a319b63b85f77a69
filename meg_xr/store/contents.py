"""What a zarr store holds, and which of that the toolkit wrote.

The root's attribute ``meg_xr_contents`` lists each group and array written, with checksums of its
attributes, layout and chunks. All else is the user's. xarray drops a group's attributes when a variable is
appended to it, so a study's results also have a spare copy of the root's, beside the store.
"""

import itertools
import json
import math
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Literal

import xxhash
import zarr
from zarr.buffer.cpu import Buffer
from zarr.storage import MemoryStore

from meg_xr.schema import VARIABLES
from meg_xr.store.folder import OWN_PREFIX, Folder, checksum, is_scratch

Node = dict[str, Any]  # the content of a zarr.json

METADATA, SIGN, LISTING = "zarr.json", "meg_xr_format", "meg_xr_contents"
PENDING = f"{OWN_PREFIX}pending.json"  # the arrays that an unfinished write may have left chunks of
_CHUNK = re.compile(r"(c|\d+)(/\d+)*")
_XARRAYS = ("coordinates", "_FillValue")  # attributes that xarray rewrites when a variable is added

# Version 0.1.0 kept no listing, and wrote these.
_EARLY_ARRAYS = {*VARIABLES, "epochs", "weights", "predictions"}
_EARLY_GROUP = re.compile(r"((weights|predictions)(/[^/]+)?)?")
_EARLY_ATTRS = {
    *("inventory", "preprocessing", "simulated", "truth", "encoding", "features", "versions", "test"),
    *("population", "comparison", "name", "study", "notes", "alignment", "long_name"),
}


def is_array(node: Node) -> bool:
    return node["node_type"] == "array"


def metadata_file(path: str) -> str:
    return posixpath.join(path, METADATA)


def chunk_files(path: str, node: Node) -> list[str]:
    """Every chunk of an array that the toolkit wrote, in order."""
    steps = node["chunk_grid"]["configuration"]["chunk_shape"]
    counts = [math.ceil(size / max(step, 1)) for size, step in zip(node["shape"], steps, strict=True)]
    start = ["c"] if node["chunk_key_encoding"]["name"] == "default" else [] if counts else ["0"]
    return ["/".join([path, *start, *map(str, index)]) for index in itertools.product(*map(range, counts))]


def consolidated(nodes: dict[str, Node]) -> bytes:
    """The root's file, which also describes all other nodes, so that readers need no other."""

    def holding(node: Node, members: dict[str, Node]) -> Node:
        inline = {"kind": "inline", "must_understand": False, "metadata": members}
        return node if is_array(node) else node | {"consolidated_metadata": inline}

    # zarr loses the members of a group unless they stand together.
    paths = sorted(filter(None, nodes), key=lambda path: (path.count("/"), path.split("/")))
    return json.dumps(holding(nodes[""], {path: holding(nodes[path], {}) for path in paths})).encode()


def is_signed(store: Folder) -> bool:
    """Whether the toolkit wrote this store, or was stopped while it did."""
    return SIGN.encode() in (store.read(METADATA) or b"") or store.exists(PENDING)


def spare_place(store: Folder) -> tuple[Folder, str]:
    parent, name = posixpath.split(store.location)
    return Folder(parent), f"{OWN_PREFIX}{name}.json"


class _Files(dict[str, Any]):
    """A store's files as zarr asks for them: those held, and else those that ``read`` finds."""

    def __init__(self, held: dict[str, bytes], read: Callable[[str], bytes | None]) -> None:
        super().__init__({name: Buffer.from_bytes(content) for name, content in held.items()})
        self.read = read

    def __missing__(self, name: str) -> Buffer:
        if (content := self.read(name)) is None:
            raise KeyError(name)
        return Buffer.from_bytes(content)


def served(held: dict[str, bytes], read: Callable[[str], bytes | None]) -> MemoryStore:
    return MemoryStore(_Files(held, read), read_only=True)


def _attrs(node: Node) -> dict[str, str]:
    return {
        name: checksum(json.dumps(value, sort_keys=True))
        for name, value in node.get("attributes", {}).items()
        if name not in (*_XARRAYS, SIGN, LISTING)
    }


def _layout(node: Node) -> str:
    parts = ("shape", "data_type", "chunk_grid", "codecs", "dimension_names")
    return checksum(json.dumps([node.get(part) or None for part in parts], sort_keys=True))


def _parse(content: bytes | None) -> Node | None:
    with suppress(ValueError, TypeError, KeyError):
        if (node := json.loads(content or b""))["node_type"] in ("array", "group"):
            return {"attributes": {}} | node
    return None


class Contents:
    """One look at a store. ``nodes`` are its groups and arrays by path, and ``written`` lists ours.

    ``digests`` are those of chunks that need not be read again.
    """

    def __init__(self, store: Folder, digests: dict[str, bytes] | None = None) -> None:
        self.store, self.files, self.digests = store, set(store.files()), digests or {}
        paths = [posixpath.dirname(file) for file in self.files if posixpath.basename(file) == METADATA]
        self.described = {path: node for path in paths if (node := _parse(store.read(metadata_file(path))))}
        summary = self.described.get("", {}).get("consolidated_metadata") or {}
        # A node's own file is the newer, but is absent while the node is being replaced.
        self.nodes: dict[str, Node] = summary.get("metadata", {}) | self.described
        for node in self.nodes.values():
            node.pop("consolidated_metadata", None)
        self.pending: list[str] = store.read_record(PENDING) or []
        root = self.nodes.get("", {}).get("attributes", {})
        if SIGN not in root:
            parent, name = spare_place(store)
            root |= (parent.read_record(name) or {}) | root
        listing = None
        with suppress(ValueError, KeyError, TypeError):
            listing = json.loads(root[LISTING])
        self.is_listed = listing is not None
        self.written: dict[str, dict[str, Any]] = self._guess() if listing is None else listing
        for path in self.nodes.keys() - self.described.keys() - self.written.keys():
            del self.nodes[path]

    def _guess(self) -> dict[str, dict[str, Any]]:
        """Our nodes in a store without a listing, known by their place, name and codecs."""
        groups = [p for p, node in self.nodes.items() if not is_array(node) and _EARLY_GROUP.fullmatch(p)]
        arrays = {
            path: node
            for path, node in self.nodes.items()
            if posixpath.dirname(path) in ("", *groups)
            and [codec["name"] for codec in node.get("codecs", [])][1:] == ["crc32c"]
        }
        named = [path for path in arrays if posixpath.basename(path) in _EARLY_ARRAYS]
        ours = {*groups, *named}
        for path in [*groups, *named]:
            node, group = self.nodes[path], path if path in groups else posixpath.dirname(path)
            coords = [
                *(node.get("dimension_names") or []),
                *node["attributes"].get("coordinates", "").split(),
            ]
            ours |= {posixpath.join(group, name) for name in coords} & arrays.keys()
        return {
            path: {"attrs": {k: v for k, v in _attrs(self.nodes[path]).items() if k in _EARLY_ATTRS}}
            | ({} if path in groups else {"layout": _layout(arrays[path])})
            for path in ours
        }

    def digest(self, file: str) -> bytes:
        if file not in self.digests:
            self.digests[file] = xxhash.xxh3_128_digest(self.store.read(file) or b"")
        return self.digests[file]

    def by_content(self) -> dict[bytes, str]:
        """Our chunks, by their digests."""
        return {self.digest(file): file for path in self.arrays for file in self.chunks(path)}

    def entry(self, path: str) -> dict[str, Any]:
        """What a listing would say of this node as it is now."""
        node = self.nodes[path]
        if not is_array(node):
            return {"attrs": _attrs(node)}
        files = chunk_files(path, node)
        chunks = checksum(b"".join(map(self.digest, files)))
        # zarr writes no chunk that is all NaN or zero.
        blank = [number for number, file in enumerate(files) if file not in self.files]
        return {"attrs": _attrs(node), "layout": _layout(node), "chunks": chunks, "blank": blank}

    @property
    def arrays(self) -> list[str]:
        """The arrays that are ours."""
        return sorted(path for path, entry in self.written.items() if "layout" in entry)

    def chunks(self, path: str) -> list[str]:
        return chunk_files(path, self.nodes[path]) if path in self.nodes else []

    def gaps(self, path: str) -> list[str]:
        """The files that one of our arrays lacks. zarr would read them as NaN or zero."""
        wanted = self.chunks(path) if path in self.nodes else [metadata_file(path)]
        blank = set(self.written[path].get("blank", ())) if path in self.nodes else set()
        return [file for number, file in enumerate(wanted) if file not in self.files and number not in blank]

    def state(self, path: str) -> Literal["intact", "damaged", "edited"]:
        """Of one of our arrays. Other values than ours, under valid checksums, were put there on purpose."""
        listed = self.written[path]
        if path in self.nodes and _layout(self.nodes[path]) != listed["layout"]:
            return "edited"
        if self.is_listed and self.gaps(path):
            return "damaged"
        if self.is_listed and self.entry(path)["chunks"] == listed["chunks"]:
            return "intact"
        if not all(self._decodes(path, file) for file in self.chunks(path) if file in self.files):
            return "damaged"
        return "edited" if self.is_listed else "intact"

    def _decodes(self, path: str, file: str) -> bool:
        node = self.nodes[path] | {"shape": self.nodes[path]["chunk_grid"]["configuration"]["chunk_shape"]}
        alone = served({METADATA: json.dumps(node).encode()}, lambda _: self.store.read(file))
        try:
            zarr.open_array(alone, mode="r", zarr_format=3)[...]
        except ValueError:
            return False
        return True

    def added_attrs(self, path: str) -> dict[str, Any]:
        """The attributes of a node that the user added or changed."""
        node, ours = self.nodes.get(path, {}), self.written.get(path, {}).get("attrs", {})
        return {
            name: node["attributes"][name] for name, value in _attrs(node).items() if ours.get(name) != value
        }

    def own_files(self) -> Iterator[str]:
        """Our nodes' files, and whatever an unfinished write left."""
        arrays = {*self.arrays, *self.pending}
        for file in self.files:
            group, name = posixpath.split(file)
            cuts = [(file[:at], file[at + 1 :]) for at, letter in enumerate(file) if letter == "/"]
            is_chunk = any(path in arrays and _CHUNK.fullmatch(rest) for path, rest in cuts)
            if (
                is_chunk
                or is_scratch(name)
                or file == PENDING
                or (name == METADATA and group in self.written)
            ):
                yield file
