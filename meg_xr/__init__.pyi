from . import features as features
from . import simulate as simulate
from . import viz as viz
from .errors import InputError as InputError
from .errors import WorkError as WorkError

__version__: str
from .io.bids import Recording as Recording
from .io.words import read_words as read_words
