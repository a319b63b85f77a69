"""The only code that writes zarr: output folders, checksummed units of work and whole datasets."""

from meg_xr.store.datasets import write_dataset
from meg_xr.store.digests import digest, file_digest
from meg_xr.store.folder import FORMAT, Folder, Location, library_versions
from meg_xr.store.units import Output, Result, Stored, from_units, open_unit, remove_unused, write_unit

__all__ = [
    "FORMAT",
    "Folder",
    "Location",
    "Output",
    "Result",
    "Stored",
    "digest",
    "file_digest",
    "from_units",
    "library_versions",
    "open_unit",
    "remove_unused",
    "write_dataset",
    "write_unit",
]
