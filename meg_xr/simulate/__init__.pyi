from .as_bids import bids as bids
from .as_epochs import epochs as epochs
from .corpus import stories as stories
from .corpus import transcripts as transcripts
from .effects import Effect as Effect
from .helmet import PLACES as PLACES
from .noise import NOISES as NOISES
from .record import truth as truth
