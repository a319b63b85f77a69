from .raw_epochs import make_epochs as make_epochs
