from .making import make_epochs as make_epochs
from .recordings import RecordingInfo as RecordingInfo
from .recordings import list_recordings as list_recordings
from .recordings import list_subjects as list_subjects
