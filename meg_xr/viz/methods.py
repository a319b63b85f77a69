"""The methods paragraph and the warnings, worded from the settings that the results record."""

from typing import Any

import numpy as np
import xarray as xr

from meg_xr.viz.summaries import LEVEL, along, by_model, definition, is_deconvolved, setting

_CORRECTIONS = {
    "fdr": "false discovery rate",
    "max": "maximum statistic",
    "fwe": "maximum statistic",
    "cluster": "cluster mass",
}

_DETAILS = ("revision", "layer", "direction", "context", "lag", "removed_context")
_UNTIMED = {
    "gaps": " Words that the aligner may have lost were stood in for by the end of each word that a gap follows.",
    "transcript": " Words of the transcript that had no onset were placed between their neighbours.",
}

_STEPS = {
    "reject": "Epochs with gross artefacts were left out by a robust rule, as were sensors that had many.",
    "source": "These epochs were made elsewhere, and may have had further preprocessing.",
}

# Sentences for the analyses that have no settings, by the variable that shows they were run.
_SCORES = {
    "r2": "R² is one minus the held-out squared error over that of predicting the training mean.",
    "candidate": "Joint models had one penalty per feature space (banded ridge).",
    "unique": "A space's unique variance is the R² that the joint model loses without it.",
    "ceiling": "The noise ceiling was estimated from repeated sessions.",
}
_TESTS = {
    "p_fwe": "Each subject's family-wise p-values use the maximum statistic over sensors and times.",
    "p_group": "The group test sums the studentised statistic over subjects, with the same signs for all, "
    "and shows an effect in these subjects.",
    "p_group_fwe": "It was corrected by the maximum statistic over sensors and times.",
    "curve": "For the curves, R² was averaged over folds, set to zero where not significant, and averaged over "
    "sensors.",
    "p_curve": "Curves were compared with zero by a t-test across subjects, with the false discovery rate "
    "controlled over time.",
}
# The tests across subjects, by the attribute that holds their settings.
_ACROSS = {
    "population": "Effects in new listeners were tested, one-sided, by flipping the sign of each subject's statistic",
    "comparison": "Models were compared, two-sided, by flipping the sign of each subject's difference in R²",
    "slope_population": "Slopes were tested, two-sided, by flipping their sign in each subject",
}


def methods(results: xr.Dataset) -> str:
    """A paragraph that describes the analysis. It says nothing of settings that the results do not record."""
    parts = [describe(results) for describe in (_data, _preprocessing, _language_models, _encoding)]
    if reduced := "; ".join(f"{n:g} for {model}" for model, n in by_model(results, "components").items()):
        parts.append(f"Features were reduced to their leading principal components ({reduced}).")
    parts += [text for name, text in _SCORES.items() if name in results]
    parts += [_test(results), _timing(results), *(text for name, text in _TESTS.items() if name in results)]
    parts += [_clusters(results), _across(results, "population"), _across(results, "comparison")]
    parts += [_slopes(results), _across(results, "slope_population"), _families(results)]
    return " ".join(filter(None, parts))


def warnings(results: xr.Dataset) -> list[str]:
    notes = list(setting(results, "notes", []))
    if setting(results, "test", {}).get("null") == "shuffle":
        from meg_xr.inference import SHUFFLE_FALSE_POSITIVE_RATES

        rates = ", ".join(f"{rate:g} at a nominal {p:g}" for p, rate in SHUFFLE_FALSE_POSITIVE_RATES.items())
        notes.append(
            "These p-values come from shuffling predictions, which ignores that each fold trains the others' "
            f"models. On simulated noise this test's measured false-positive rate is {rates}, and far higher "
            "where the signal drifts. False discovery rate thresholds fall among the smallest of these levels. "
            "Prefer the default sign-flip test."
        )
    return notes


def _data(results: xr.Dataset) -> str:
    if not {"subject", "sensor"} <= results.sizes.keys():
        return ""
    counts = along(results, "n_words", "subject", 0)
    span = " to ".join(f"{count:,.0f}" for count in np.unique([counts.min(), counts.max()]))
    words = f", with {span} words each" if "n_words" in results else ""
    kind = "simulated data" if results.attrs.get("simulated") else "data"
    return f"We analysed {kind} from {_count(results, 'subject')} at {_count(results, 'sensor')}{words}."


def _count(results: xr.Dataset, dim: str) -> str:
    return f"{results.sizes[dim]} {dim}{'s' * (results.sizes[dim] != 1)}"


def _preprocessing(results: xr.Dataset) -> str:
    used, steps = setting(results, "preprocessing", {}), []
    low, high = used.get("l_freq"), used.get("h_freq")
    if low and high:
        steps.append(f"Recordings were band-pass filtered from {low:g} to {high:g} Hz.")
    elif low or high:
        steps.append(f"Recordings were {'high' if low else 'low'}-pass filtered at {low or high:g} Hz.")
    if used.get("tmin") is not None and used.get("tmax") is not None:
        span = f"{1000 * used['tmin']:g} to {1000 * used['tmax']:g} ms"
        rate = f", at {used['sfreq']:g} Hz" if used.get("sfreq") else ""
        steps.append(f"Epochs ran from {span} around word onset{rate}.")
    if baseline := used.get("baseline"):
        edges = zip(baseline, ("the epoch's start", "the epoch's end"), strict=True)
        start, end = (name if at is None else f"{1000 * at:g} ms" for at, name in edges)
        steps.append(f"The mean from {start} to {end} was subtracted.")
    elif "baseline" in used:
        steps.append("No baseline was subtracted.")
    if clip := used.get("clip"):
        steps.append(f"Values were clipped at percentiles {clip[0]:g} and {clip[1]:g}.")
    steps += [text for name, text in _STEPS.items() if used.get(name)]
    if (session := used.get("session")) is not None:
        named = {
            "first": "Each subject's first hearing of each text was used.",
            "mean": "Sessions were averaged.",
            "all": "All sessions were used.",
        }
        steps.append(named.get(str(session), f"Session {session} was used."))
    return " ".join(steps)


def _encoding(results: xr.Dataset) -> str:
    used = setting(results, "encoding", {})
    if not used:
        return ""
    text = "Per subject, ridge regression on standardised features predicted each sensor and time"
    if count := used.get("n_folds"):
        folds = str(used.get("folds"))
        text += ", cross-validated over "
        text += folds if folds.startswith(str(count)) else f"{count} folds ({folds})"
    if len(alphas := used.get("alphas") or []) > 1:
        text += f". The penalty was chosen for each sensor and time from {len(alphas)} values "
        text += f"between {min(alphas):g} and {max(alphas):g}, by cross-validation within the training folds"
    return text + (f", with a penalty of {alphas[0]:g}." if len(alphas) == 1 else ".")


def _test(results: xr.Dataset) -> str:
    used = setting(results, "test", {})
    if not used:
        return ""
    draws = f" ({n:,} draws, seed {used.get('seed')})" if (n := used.get("n_permutations")) else ""
    fdr = f" The false discovery rate was controlled at {LEVEL} (Benjamini-Hochberg) over subjects, sensors and times"
    if used.get("null") == "shuffle":
        text = f"Scores were tested by shuffling blocks of held-out predictions within folds{draws}."
        return f"{text}{fdr} of all models together."
    blocks = f"{used['n_blocks']} " if used.get("n_blocks") else ""
    text = (
        "The covariance of each fold's responses with a prediction from the other folds was tested by flipping the "
        f"signs of {blocks}contiguous blocks of words and refitting{draws}. This detects any linear dependence, "
        "so a point can be significant while its R² is about zero."
    )
    if ranked := used.get("ranked"):
        text += f" Responses were rank-transformed for {', '.join(ranked)}, whose features rest on few words."
    if beyond := "; ".join(f"{name} for {model}" for model, name in by_model(results, "nuisance").items()):
        text += f" The test, but not R², was adjusted for nuisance features within each fold ({beyond})."
        for name, contents in used.get("nuisance", {}).items():
            text += f" The space {name} held {', '.join(contents)}."
    return f"{text}{fdr} of each model."


def _language_models(results: xr.Dataset) -> str:
    described = []
    for model, attrs in setting(results, "features", {}).items():
        parts = {f"{model} ({part})": own for part, own in definition(attrs).get("parts", {}).items()}
        for name, own in (parts or {model: attrs}).items():
            if source := own.get("language_model") or own.get("pipeline"):
                details = [f"{k.replace('_', ' ')} {own[k]}" for k in _DETAILS if own.get(k) is not None]
                details += ["random weights"] * (own.get("kind") == "untrained")
                described.append(", ".join([f"{name} from {source}", *details]))
    return f"Features came from language models: {'; '.join(described)}." if described else ""


def _lagged_model(used: dict[str, Any]) -> str:
    first, last = (f"{1000 * lag:g}" for lag in used["lags"])
    text = f"the continuous signal was regressed on every word heard, at all lags from {first} to {last} ms at once"
    text += ", with a response common to all words"
    text += ", and allowing for the high-pass filter" * bool(used["highpass"])
    return text + "." + _UNTIMED.get(used["untimed"], "")


def _reduced(models: dict[str, Any], key: str) -> str:
    """The spaces that entered the lagged model only in part."""
    return "; ".join(
        f"{kept} of {size} for {model}" + f" ({member})" * bool(member)
        for model, used in models.items()
        for member, (kept, size) in used[key].items()
        if kept < size
    )


def _timing(results: xr.Dataset) -> str:
    if "test" not in results.attrs:
        return ""
    models = setting(results, "test", {}).get("deconvolution")
    if not (models and is_deconvolved(results)):
        return (
            "Responses to neighbouring words were not separated, so a significant time is one at which a model "
            "predicts the signal, and need not be one at which it evokes a response."
        )
    text = f"Overlapping responses were deconvolved in the test: {_lagged_model(next(iter(models.values())))}"
    if reduced := _reduced(models, "columns"):
        text += f" For this, wide spaces were reduced to their leading principal components ({reduced})."
    if reduced := _reduced(models, "nuisance"):
        text += f" Only some components of the nuisance were deconvolved ({reduced}); "
        text += "the rest were regressed out of the features."
    return text


def _slopes(results: xr.Dataset) -> str:
    if not (models := setting(results, "slopes", {})):
        return ""
    text = "Slopes came from a regression without a penalty on all of a model's columns"
    if adjusted := [f"{m} for {', '.join(own['nuisance'])}" for m, own in models.items() if own["nuisance"]]:
        text += f" (adjusting {'; '.join(adjusted)})"
    if used := next(iter(models.values()))["deconvolution"]:
        return f"{text}: {_lagged_model(used)}"
    return f"{text}, in each word's own epoch, without deconvolution."


def _families(results: xr.Dataset) -> str:
    """What was not corrected for."""
    counts = {
        "models": results.sizes.get("model", 0) * ("p_fwe" in results),
        "slopes": results.sizes.get("feature", 0) * ("p_slope_population" in results),
    }
    several = " or ".join(f"the {count} {what}" for what, count in counts.items() if count > 1)
    return several and f"No p-value was corrected over {several}."


def _clusters(results: xr.Dataset) -> str:
    if "p_cluster" not in results and "p_group_cluster" not in results:
        return ""
    threshold = setting(results, "test", {}).get("cluster_threshold")
    above = f" whose statistic exceeded {threshold:g}" if threshold else ""
    return f"Clusters of neighbouring sensors and times{above} were tested by their mass."


def _across(results: xr.Dataset, name: str) -> str:
    if not (used := setting(results, name, {})):
        return ""
    sentence = _ACROSS[name]
    if draws := used.get("n_permutations"):
        every = draws == 2 ** results.sizes.get("subject", 0)
        sentence += f" (all {draws:,} flips)" if every else f" ({draws:,} draws)"
    if correction := used.get("correction"):
        sentence += f", corrected by {_CORRECTIONS.get(correction, correction)}"
    if confidence := used.get("confidence"):
        sentence += f", with pointwise {100 * confidence:g}% confidence intervals"
    return sentence + "."
