"""Which languages wordfreq has, and which of them some words are in."""

from collections.abc import Collection, Sequence
from functools import cache
from itertools import chain, islice

from meg_xr.errors import InputError

# wordfreq has one list for Serbian, Croatian and Bosnian, and files Norwegian under Bokmål.
_LISTED_AS = {"sr": "sh", "hr": "sh", "bs": "sh", "no": "nb"}
_ANY_SCRIPT = ("sh", "zh")

# A language's commonest words make up 50% to 80% of its running text, and seldom half as much of another's.
_COMMONEST = 1000
_FEWEST_TYPES = 20


def word_list(language: str) -> str | None:
    """The code of wordfreq's list for this very language. Left to itself, it takes a neighbour's."""
    from langcodes import Language

    try:
        tag = Language.get(language).prefer_macrolanguage()
    except ValueError:
        return None
    code = _LISTED_AS.get(tag.language or "", tag.language or "")
    if code not in _commonest():
        return None
    return code if code in _ANY_SCRIPT or tag.script in (None, Language.get(code).maximize().script) else None


def likely_language(words: Sequence[str], least: float = 0.25) -> str | None:
    """The language whose commonest words make up most of these, and ``least`` at least. English wins ties."""
    folded = [word.casefold() for word in words]
    shares = {code: _share(folded, common) for code, common in _commonest().items()}
    best = max(sorted(shares), key=lambda code: (shares[code], code == "en"))
    return best if shares[best] >= least else None


def check_language(words: Sequence[str], language: str, what: str, advice: str) -> None:
    """Refuse words that are plainly in another language than the one that ``what`` is for."""
    from langcodes import Language
    from wordfreq.preprocess import preprocess_text

    words, code = [word for word in words if word.isalpha()], word_list(language)
    if code is None or len(set(words)) < _FEWEST_TYPES:
        return
    share = _share(preprocess_text(" ".join(words), Language.get(language)).split(), _commonest()[code])
    other = likely_language(words, least=max(0.5, 2 * share))
    if other not in (None, code):
        raise InputError(
            f"{what} is for the language {language!r}, but the words ({' '.join(words[:5])} ...) look like "
            f"{other!r}. {advice}"
        )


def _share(words: Sequence[str], common: Collection[str]) -> float:
    return sum(word in common for word in words) / max(len(words), 1)


@cache
def _commonest() -> dict[str, frozenset[str]]:
    import wordfreq

    # Not top_n_list, which would keep every language's whole list in memory.
    return {
        code: frozenset(islice(chain.from_iterable(wordfreq.read_cBpack(file)), _COMMONEST))
        for code, file in wordfreq.available_languages("small").items()
    }
