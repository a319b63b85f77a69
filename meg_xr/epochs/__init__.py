"""Word-locked epochs: cut from recordings, or taken from MNE or from plain arrays."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
