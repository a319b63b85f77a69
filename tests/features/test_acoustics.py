import numpy as np
import pytest
import soundfile

from meg_xr import InputError
from meg_xr.features import align_transcripts, audio


@pytest.fixture
def words(table, tmp_path):
    """Half a second each of a 300 Hz tone, a 4 kHz tone a tenth as strong, and silence."""
    time = np.arange(11_025) / 22_050
    signal = np.r_[0.5 * np.sin(2 * np.pi * 300 * time), 0.05 * np.sin(2 * np.pi * 4000 * time), 0 * time]
    (tmp_path / "stimuli/audio").mkdir(parents=True)
    soundfile.write(tmp_path / "stimuli/audio/lw1_0.wav", np.c_[signal, signal], 22_050)
    sounds = [f"stimuli/audio/{name}.wav" for name in ("lw1_0", "lw1_0.0", "LW1_0")]
    return table(a="low high none").assign(sound=sounds, start=[0, 0.5, 1], duration=0.5)


def test_tones_have_their_power_in_their_band_despite_misspelt_paths(words, tmp_path):
    found = audio(words, tmp_path).values
    np.testing.assert_allclose(found[:, 0], 10 * np.log10([0.5**2 / 2, 0.05**2 / 2, 1e-10]), atol=0.01)
    assert list(found[:2, 1:].argmax(axis=1)) == [0, 6]  # centred on 260 Hz and 4.3 kHz
    np.testing.assert_allclose(
        10 * np.log10((10 ** (found[:2, 1:] / 10)).sum(axis=1)), found[:2, 0], atol=0.1
    )


def test_intervals_after_onset_in_a_single_file(words, tmp_path):
    words = words.drop(columns=["sound", "start", "duration"]).assign(onset=[0, 0.5, 1.4])
    found = audio(words, tmp_path / "stimuli/audio/lw1_0.wav", n_mels=0, edges=(-0.5, 0, 0.5))
    assert list(found["feature"].values) == ["loudness@-0.5", "loudness@0"]
    np.testing.assert_allclose(found, [[-100, -9.03], [-9.03, -29.03], [-36.02, -100]], atol=0.02)


def test_untimed_words_leave_the_timed_ones_alone(words, tmp_path):
    found = audio(align_transcripts(words, "low and high, none"), tmp_path)
    assert np.isfinite(found).all()
    np.testing.assert_array_equal(found.sel(word=words.index), audio(words, tmp_path))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"start": 500}, "starts at 500 s, outside"),
        ({"duration": 300}, "lasts 300 s"),
        ({"sound": "other.wav"}, "'other.wav' is not under"),
        ({"sound": "../lw1_0.wav"}, "lies outside"),
        ({"sound": "pointer.wav"}, "cannot be read as audio"),
    ],
)
def test_audio_that_does_not_fit_is_refused(words, tmp_path, change, message):
    (tmp_path / "pointer.wav").write_text("/annex/objects/unfetched")
    with pytest.raises(InputError, match=message):
        audio(words.assign(**change), tmp_path)
