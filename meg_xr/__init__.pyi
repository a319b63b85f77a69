from . import features as features
from . import simulate as simulate
from . import viz as viz
from .errors import InputError as InputError
from .errors import WorkError as WorkError

__version__: str
