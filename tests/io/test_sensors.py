import mne
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.linalg import block_diag

import meg_xr as mx
from meg_xr.io.sensors import adjacency, sensor_coords, to_info

pytestmark = pytest.mark.filterwarnings("ignore:Montage name")
TEN_TWENTY = "Fp1 Fp2 F7 F3 Fz F4 F8 T7 C3 Cz C4 T8 P7 P3 Pz P4 P8 O1 O2".split()  # noqa: SIM905


def labelled(info):
    return xr.Dataset(coords=sensor_coords(info))


@pytest.fixture(scope="module")
def cap():
    return mne.create_info(TEN_TWENTY, 100, "eeg").set_montage("standard_1020")


@pytest.fixture(scope="module")
def kit(real_data):
    return mne.io.read_raw_kit(real_data / "kit/test.sqd", verbose="error").pick("mag").info


def test_info_comes_back_with_places_coils_and_layout(kit):
    info = to_info(labelled(kit))
    assert info.ch_names == kit.ch_names
    for ours, theirs in zip(info["chs"], kit["chs"], strict=True):
        assert ours["coil_type"] == theirs["coil_type"]
        np.testing.assert_array_equal(ours["loc"][[0, 1, 2, 9, 10, 11]], theirs["loc"][[0, 1, 2, 9, 10, 11]])
    assert mne.find_layout(info).kind == mne.find_layout(kit).kind


def test_the_kit_template_follows_a_selection_by_name(kit):
    rows = np.random.default_rng(0).permutation(157)[:100]
    theirs = mne.channels.find_ch_adjacency(kit, "mag")[0].toarray()[np.ix_(rows, rows)]
    np.testing.assert_array_equal(adjacency(labelled(kit).isel(sensor=rows)).toarray(), theirs)


def test_neighbours_from_positions_are_those_of_mne(cap):
    theirs = mne.channels.find_ch_adjacency(cap, "eeg")[0]
    np.testing.assert_array_equal(adjacency(labelled(cap)).toarray(), theirs.toarray())


def test_sensors_of_different_types_are_not_neighbours(cap, kit):
    joined = adjacency(xr.concat([labelled(cap), labelled(kit)], "sensor")).toarray()
    assert not joined[:19, 19:].any() and (joined.sum(axis=1) > 2).all()


def test_contacts_are_neighbours_along_their_shaft():
    xyz = [[0.03 * shaft, 0.005 * contact, 0.01] for shaft in range(2) for contact in range(4)]
    contacts = mx.from_array(np.ones((1, 8, 1)), ["a"], sensor_type="seeg", positions=xyz)
    chain = np.abs(np.subtract.outer(range(4), range(4))) <= 1
    np.testing.assert_array_equal(adjacency(contacts).toarray(), np.kron(np.eye(2), chain))


def test_without_positions_the_message_says_how_to_get_them():
    unplaced = labelled(mne.create_info(TEN_TWENTY, 100, "eeg"))
    for call in (adjacency, lambda obj: mx.pick_sensors(obj, group="left")):
        with pytest.raises(mx.InputError, match="positions.*montage="):
            call(unplaced)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"group": "frontal"}, "Fp1 Fp2 F7 F3 Fz F4 F8"),
        ({"group": "temporal"}, "T7 T8"),
        ({"group": "parietal"}, "P7 P3 Pz P4 P8"),
        ({"group": ["occipital", "central"]}, "C3 Cz C4 O1 O2"),
        ({"group": "left"}, "Fp1 F7 F3 T7 C3 P7 P3 O1"),
        ({"group": "right parietal", "type": "eeg"}, "P4 P8"),
        ({"names": ["O*", "Cz"]}, "Cz O1 O2"),
    ],
)
def test_groups_hold_the_electrodes_that_are_named_for_them(cap, options, expected):
    assert mx.pick_sensors(labelled(cap), **options).sensor.values.tolist() == expected.split()


def test_a_helmet_has_every_group_on_both_sides(kit):
    for region in ("frontal", "temporal", "parietal", "occipital"):
        left, right = (mx.pick_sensors(labelled(kit), group=f"{side} {region}") for side in ("left", "right"))
        assert (left.sensor_x < 0).all() and abs(left.sizes["sensor"] - right.sizes["sensor"]) <= 5


@pytest.mark.parametrize(
    ("options", "message"),
    [({"names": "Fp3"}, "like .*Fp"), ({"type": "grad"}, "types are"), ({"group": "top"}, "one of")],
)
def test_a_selection_that_names_nothing_is_refused(cap, options, message):
    with pytest.raises(mx.InputError, match=message):
        mx.pick_sensors(labelled(cap), **options)


@pytest.mark.parametrize("montage", ["biosemi64", "GSN-HydroCel-128"])
def test_a_selection_keeps_the_neighbours_and_groups_of_the_whole_array(montage):
    names = mne.channels.make_standard_montage(montage).ch_names
    info = mne.create_info(names, 100, "eeg").set_montage(montage)
    theirs = mne.channels.find_ch_adjacency(info, "eeg")[0].toarray()
    rows = np.random.default_rng(0).permutation(len(names))[:20]
    some = [names[row] for row in rows]
    epochs = mne.EpochsArray(np.ones((1, len(names), 1)), info, metadata=pd.DataFrame({"word": ["a"]}))
    whole = mx.from_mne(epochs)
    for selected in (whole, mx.from_mne(epochs, picks=some)):
        selected = selected.sel(sensor=some)
        np.testing.assert_array_equal(adjacency(selected).toarray(), theirs[np.ix_(rows, rows)])
        left = mx.pick_sensors(whole, names=some, group="left")
        assert set(mx.pick_sensors(selected, group="left").sensor.values) == set(left.sensor.values)


def test_patches_that_a_file_holds_alone_are_not_bridged():
    info = mne.channels.read_meg_canonical_info("ctf275")
    temporal = mne.pick_info(info, mne.pick_channels_regexp(info.ch_names, "M[LR]T"))
    joined, left = adjacency(labelled(temporal)).toarray(), np.char.startswith(temporal.ch_names, "ML")
    assert not joined[np.ix_(left, ~left)].any() and (joined.sum(axis=1) > 2).all()


def test_a_sensor_without_a_position_has_no_neighbours_and_changes_no_others(cap):
    info = mne.create_info([*TEN_TWENTY, "Eye"], 100, "eeg").set_montage("standard_1020", on_missing="ignore")
    theirs = mne.channels.find_ch_adjacency(cap, "eeg")[0].toarray()
    np.testing.assert_array_equal(adjacency(labelled(info)).toarray(), block_diag(theirs, 1))
