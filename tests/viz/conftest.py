"""Results made by plain NumPy and SciPy, so that a test can plant exactly what it checks."""

import json

import numpy as np
import pytest
import scipy.stats

from meg_xr.io.sensors import sensor_coords
from meg_xr.schema import MODEL_COORDS, VARIABLES, labelled, text
from meg_xr.simulate.helmet import helmet

BERT = {
    "kind": "contextual",
    "language_model": "bert",
    "layer": 7,
    "context": 5,
    "direction": "past",
    "lag": 0,
}
MODELS = {
    "cm": (0.0, {"kind": "complexity"}),
    "pos": (0.0, {"kind": "pos"}),
    "glove": (0.3, {"kind": "static"}),
    **{f"past{c}": (min(c, 5) / 5, BERT | {"context": c}) for c in (1, 3, 5, 20)},
    **{f"future{c}": (1 / c, BERT | {"context": c, "direction": "future"}) for c in (5, 20)},
    **{
        f"{d}-lag{n}": (0.7 / n**2 * (d == "past"), BERT | {"lag": n, "direction": d})
        for d in ("past", "future")
        for n in (1, 2, 3)
    },
    **{f"past-res{n}": (0.3 / n, BERT | {"kind": "residual", "removed_context": n}) for n in (1, 2, 3)},
    "layer1": (0.5, BERT | {"layer": 1}),
    "untrained": (0.2, BERT | {"kind": "untrained"}),
    "reduced": (0.8, BERT | {"components": 50}),
    "gain": (0.6, BERT | {"nuisance": "timing"}),
}
N_WORDS = 2000


def build(size, n_subjects=4, n_sensors=24, step=4, models=MODELS):
    rng, sensors = np.random.default_rng(0), helmet(n_sensors)
    times = np.arange(-20, 61, step) / 100
    shape = np.outer(
        sensors.patch(sensors.locate("left temporal"), 0.05), np.exp(-0.5 * ((times - 0.32) / 0.06) ** 2)
    )
    truth = size * np.array([share for share, _ in models.values()])[:, None, None, None] * shape
    truth = truth * np.linspace(0.8, 1.2, n_subjects)[:, None, None]
    noise = rng.standard_normal(truth.shape)
    r2, statistic = truth + (noise - 1) / N_WORDS, truth * N_WORDS / 10 + noise
    group, mean = statistic.sum(1) / n_subjects**0.5, statistic.mean(1)
    difference = (r2[[5 % len(r2), 0]] - r2[[2 % len(r2), 1 % len(r2)]]).mean(1)

    def corrected(z):
        return np.minimum(1, scipy.stats.norm.sf(z) * truth.size)

    evoked = 1e-14 * (1 + 4 * shape[0] / shape[0].max()) * np.ones((n_subjects, 1))
    ceiling = 1.5 * truth.max(0) + rng.standard_normal(truth.shape[1:]) / N_WORDS**0.5
    ceiling[-1] = np.nan
    values = {
        "r2": r2,
        "alpha": np.where(
            truth[:, :, None] > 0.01, 100.0, rng.choice([1e4, 1e6], (len(r2), n_subjects, 2, *shape.shape))
        ),
        "n_words": np.full(n_subjects, N_WORDS),
        "rms": evoked,
        "rms_predicted": 0.97 * np.array([evoked] * len(r2)),
        "statistic": statistic,
        "group_statistic": group,
        **dict.fromkeys(("p_fdr", "p_fwe"), corrected(statistic)),
        **dict.fromkeys(("p_group_fwe", "p_population_corrected"), corrected(group)),
        "p_group_cluster": np.where(corrected(group) <= 0.05, 0.001, 1),
        "group_cluster": (corrected(group) <= 0.05).astype(int),
        **{f"population_{name}": mean + shift for name, shift in (("mean", 0), ("low", -1), ("high", 1))},
        **{
            f"difference_{name}": difference + shift
            for name, shift in (("mean", 0), ("low", -0.01), ("high", 0.01))
        },
        "p_better": corrected(np.abs(difference) * N_WORDS),
        "r2_joint": np.array([r2.max(0) - 2 / N_WORDS] * 2),
        "unique": r2[[5 % len(r2), 0]] / 2,
        "shared": r2[[2 % len(r2)] * 2],
        "ceiling": ceiling,
        "n_sessions": np.r_[[2] * (n_subjects - 1), 1],
        "r2_share": np.where(ceiling > 5 / N_WORDS**0.5, r2 / ceiling, np.nan),
    }
    coords = sensor_coords(sensors.info(100)) | {
        name: (
            "model",
            np.array(
                [attrs.get(name, default) for _, attrs in models.values()], object if default == "" else float
            ),
        )
        for name, default in (MODEL_COORDS | {"nuisance": "", "components": np.nan}).items()
    }
    coords |= {
        "model": text(models),
        "subject": text(f"{n + 1:02d}" for n in range(n_subjects)),
        "time": times,
        "fold": ["a", "b"],
        "comparison": ["past5 - glove", "cm - pos"],
        "space": ["both: bert", "both: timing"],
        "joint": ("space", ["both"] * 2),
        "band": ("space", ["bert", "timing"]),
    }
    assert values.keys() <= VARIABLES.keys()
    attrs = {
        "encoding": {"folds": "story", "n_folds": 2, "alphas": [1, 100, 1e4, 1e6]},
        "test": {"null": "sign-flip", "n_permutations": 999, "seed": 0, "n_blocks": 64, "ranked": ["pos"]},
        "population": {"correction": "max", "n_permutations": 999, "confidence": 0.95},
    }
    return labelled(values, coords).assign_attrs(
        {k: json.dumps(v) for k, v in attrs.items()}, simulated="Made up."
    )


@pytest.fixture(scope="session")
def planted():
    return build(0.2)


@pytest.fixture(scope="session")
def null():
    return build(0.0)
