"""Word features: functions from a word table to a (word, feature) array.

torch, transformers, spaCy and gensim are imported only by the calls that need them.
"""

import importlib
import pkgutil

from meg_xr.features import kinds
from meg_xr.features.acoustics import audio, audio_files
from meg_xr.features.causal import surprisal
from meg_xr.features.combinations import joint, neighbours, stack
from meg_xr.features.controls import columns, timing
from meg_xr.features.hub import fetch_model, model_revision
from meg_xr.features.lexical import frequency, length, random_vectors
from meg_xr.features.residuals import residual
from meg_xr.features.syntax import complexity, dep, node_count, pos, syntactic_surprisal
from meg_xr.features.tables import from_table
from meg_xr.features.transcripts import align_transcripts, transcript_files
from meg_xr.features.vectors import static
from meg_xr.features.windows import Window, check_windows, contextual, contextual_many

# Importing a module registers its kinds, so a new one needs no line here. Only `forward` would import torch.
for _module in sorted({found.name for found in pkgutil.iter_modules(__path__)} - {"forward"}):
    importlib.import_module(f"{__name__}.{_module}")
globals().update({kind.function.__name__: kind.function for kind in kinds.KINDS.values()})
__all__ = sorted(name for name, value in globals().items() if callable(value))
