"""Mathematics on bare arrays. Work that grows with the targets uses the array API, for NumPy and torch."""
