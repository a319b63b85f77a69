from .bids_dataset import bids as bids
from .corpus import stories as stories
from .corpus import transcripts as transcripts
from .effects import Effect as Effect
from .ground_truth import truth as truth
from .helmet import PLACES as PLACES
from .noise import NOISES as NOISES
from .word_epochs import epochs as epochs
