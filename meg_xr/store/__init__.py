"""The only code that writes zarr: output folders, checksummed units of work and whole datasets."""

from meg_xr.store.datasets import open_local_dataset, read_dataset, write_dataset
from meg_xr.store.digests import code_digest, digest, file_digest, row_digests
from meg_xr.store.folder import FORMAT, Folder, Location, atomic_file, is_scratch, library_versions
from meg_xr.store.lazy import lazy_digest
from meg_xr.store.locks import has_ended, locked, this_process
from meg_xr.store.units import Output, Result, Stored, open_unit, remove_unused, write_unit

__all__ = [
    "FORMAT",
    "Folder",
    "Location",
    "Output",
    "Result",
    "Stored",
    "atomic_file",
    "code_digest",
    "digest",
    "file_digest",
    "has_ended",
    "is_scratch",
    "lazy_digest",
    "library_versions",
    "locked",
    "open_local_dataset",
    "open_unit",
    "read_dataset",
    "remove_unused",
    "row_digests",
    "this_process",
    "write_dataset",
    "write_unit",
]
