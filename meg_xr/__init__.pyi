from . import features as features
from . import simulate as simulate
from . import viz as viz
from .errors import InputError as InputError
from .errors import WorkError as WorkError

__version__: str
from .encoding import encode as encode
from .encoding import partition_variance as partition_variance
from .encoding import predictions as predictions
from .encoding import select as select
from .encoding import weights as weights
from .epochs.making import make_epochs as make_epochs
from .errors import AnalysisWarning as AnalysisWarning
from .inference import cluster_table as cluster_table
from .inference import compare_models as compare_models
from .inference import masked_curves as masked_curves
from .inference import noise_ceiling as noise_ceiling
from .inference import permutation_test as permutation_test
from .inference import population_test as population_test
from .inference import share_of_ceiling as share_of_ceiling
from .io.bids import Recording as Recording
from .io.words import read_words as read_words
