from .listing import RecordingInfo as RecordingInfo
from .listing import list_recordings as list_recordings
from .listing import list_subjects as list_subjects
from .making import make_epochs as make_epochs
