"""Real N400 amplitudes (Frank et al. 2015): surprisal, and the same values in shuffled sentence order.

python -m benchmarks.frank2015
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import meg_xr as mx
from benchmarks.inputs import DATA, as_features


def load(data: Path) -> tuple[pd.DataFrame, xr.DataArray, xr.DataArray, xr.DataArray]:
    """The words, the N400 as epochs, GPT-2's surprisal, and frequency, length and position."""
    table = pd.read_csv(data / "frank2015" / "data_EEG.csv", sep="\t", keep_default_na=False, na_values=[""])
    words = table.drop_duplicates("item").set_index("item").sort_index().rename(columns={"word": "text"})
    words = words.rename_axis("word").assign(story="all")
    kept = table[~(table["reject_data"] | table["reject_word"])]
    n400 = kept.pivot(index="item", columns="subj_nr", values="N400").rename_axis(
        index="word", columns="subject"
    )
    epochs = xr.DataArray(n400).expand_dims(sensor=["N400"], time=[0.4])
    nuisance = as_features(words, words[["log_freq", "nr_char", "word_pos"]].fillna(0).to_numpy())
    return words, epochs, mx.features.surprisal(words, context="sentence"), nuisance


def main() -> None:
    warnings.simplefilter("ignore", mx.AnalysisWarning)
    words, epochs, surprisal, nuisance = load(DATA)
    real = mx.permutation_test(epochs, surprisal, folds=4, nuisance=nuisance, n_permutations=4999)
    print(f"Surprisal beyond frequency, length and position: p_group = {real.p_group.item():.4f}")
    sentences, rng, p = list(words.groupby("sent_nr").indices.values()), np.random.default_rng(0), []
    for seed in range(10):
        orders = [
            np.concatenate([sentences[one] for one in rng.permutation(len(sentences))]) for _ in range(100)
        ]
        models = {
            str(number): as_features(words, surprisal.values[order]) for number, order in enumerate(orders)
        }
        tests = mx.permutation_test(epochs, models, folds=4, nuisance=nuisance, n_permutations=199, seed=seed)
        p.extend(tests.p_group.values.ravel())
    print(f"Shuffled sentence order: p_group <= 0.05 in {np.sum(np.array(p) <= 0.05)} of {len(p)}")


if __name__ == "__main__":
    main()
