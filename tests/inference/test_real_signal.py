import meg_xr as mx
from benchmarks.frank2015 import load


def test_surprisal_predicts_the_n400_beyond_frequency_length_and_position(real_data):
    _, epochs, surprisal, nuisance = load(real_data)
    tests = mx.permutation_test(epochs, surprisal, folds=4, nuisance=nuisance, n_permutations=4999)
    assert int(epochs.count()) == 32_033
    assert tests.p_group.item() <= 0.001
