"""Word features: functions from a word table to a (word, feature) array.

torch, transformers, spaCy and gensim are imported only by the calls that need them.
"""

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

__all__ = [
    "Window",
    "align_transcripts",
    "audio",
    "audio_files",
    "check_windows",
    "columns",
    "complexity",
    "contextual",
    "contextual_many",
    "dep",
    "fetch_model",
    "frequency",
    "from_table",
    "joint",
    "length",
    "model_revision",
    "neighbours",
    "node_count",
    "pos",
    "random_vectors",
    "residual",
    "stack",
    "static",
    "surprisal",
    "syntactic_surprisal",
    "timing",
    "transcript_files",
]
