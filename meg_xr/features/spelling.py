"""Undo what aligners and tokenizers do to a story's spelling: capitals throughout, and words split in two."""

from collections.abc import Sequence
from functools import cached_property

import regex

from meg_xr.features.languages import likely_language

ABBREVIATION = r"(?:Mrs?|Ms|Dr|St|Prof|Mme|Mlle)\.|(?:[A-Za-z]\.){2,}"

# Scripts that put no space between words. Only the first also puts none around digits and Latin words.
_CJK = r"\p{Han}\p{Hiragana}\p{Katakana}ー"
UNSPACED = _CJK + r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_WIDE = regex.compile(rf"[{_CJK}\u3001-\u303f\uff01-\uff65]")
_UNSPACED = regex.compile(rf"[{UNSPACED}]")

_EDGES = regex.compile(r"^[\p{P}\s$+<=>^`|~]+|[\p{P}\s$+<=>^`|~]+$")
_STOP = regex.compile(r"[\p{Sentence_Terminal}…]\W*$")
_TITLE = regex.compile(ABBREVIATION, regex.IGNORECASE)
_PRONOUN_I = regex.compile(r"^(\W*)i(?=(?:['’](?:m|d|ll|ve))?\W*$)")


def _between(*pairs: tuple[str, str]) -> regex.Pattern:
    """Matches the tab that parts two words, if they end and start like one of these pairs."""
    return regex.compile("|".join(rf"(?<={left})\t(?={right})" for left, right in pairs), regex.IGNORECASE)


_START, _END, _VOWEL = r"(?<![\w'’])", r"(?![\w'’-])", "[aeiouyhàâæéèêëîïìôœòùû]"
_FRENCH = r"[cdjlmnst]|(?:jus|lors|puis|quoi|quel|pres)?qu|aujourd"
_ITALIAN = r"[cdlmstv]|(?:a|da|de|ne|su|co|que|be)ll|quest|sant|anch|tutt|co[sm]|dov|mezz|senz|quand|nient"
_ELIDED = rf"{_START}(?:{_FRENCH}|{_ITALIAN}|(?:qualc|ness|alc|ciasc)?un|entr)"
_HOSTS = "i|you|he|she|it|we|they|that|there|who|what|where|when|how|why|(?:w|c|sh)ould|might|must"
_NEGATED = "do|does|did|is|are|was|were|has|have|had|(?:w|c|sh)ould|must|need|might|ca|wo|sha|ai"

_TOGETHER = _between(
    (rf"{_ELIDED}['’]", r"\w"),  # l' eau
    (_ELIDED, rf"['’]{_VOWEL}"),  # l 'eau
    (r"\w", r"n['’]t(?!\w)"),  # did n't
    (r"\w['’]", rf"(?:s|t|m|d|re|ve|ll|clock){_END}"),  # didn' t
    (r"\w", r"-\p{L}"),  # dit -il
    (rf"{_START}(?:gon|wan)", rf"na{_END}"),
    (rf"{_START}got", rf"ta{_END}"),
    (r"\S", r"[,.;:!?)\]]+$"),
    (r"^[(\[¿¡]", r"\S"),
)
# These lean on the word before them, except in Dutch ("'s morgens", "'t is").
_CLITIC = _between((r"\w\.?", r"['’](?:s|t|m|d|re|ve|ll|clock)(?!\w)"))

# Where an aligner dropped the apostrophe between two words.
_BARE_NOT = _between((rf"{_START}(?:{_NEGATED})", rf"nt{_END}"))
_APOSTROPHES = {
    "en": _between(
        (rf"{_START}(?:{_HOSTS})", rf"(?:m|d|re|ve|ll){_END}"),
        (rf"{_START}(?:{_NEGATED})n", rf"t{_END}"),
        (rf"{_START}(?!(?:the|an|and|or|of|in|with|letter)\t)\p{{L}}{{2,}}", rf"s{_END}"),
        (rf"{_START}o", "clock"),
    ),
    "fr": _between((rf"{_START}(?!t\t(?:il|elle|on)\b)(?:{_FRENCH})", _VOWEL)),
    "it": _between((rf"{_START}(?:{_ITALIAN})", _VOWEL)),
}


def bare(word: str) -> str:
    """The word without the punctuation around it, which is not heard."""
    return _EDGES.sub("", word) or word


def ends_sentence(word: str, after: str) -> bool:
    """Whether this word, with what follows it, ends in a full stop or its like."""
    return bool(_STOP.search(after) or (_STOP.search(word) and not _TITLE.fullmatch(word)))


def is_unspaced(word: str) -> bool:
    """Whether the word starts in a script that has no spaces."""
    return bool(_UNSPACED.match(word))


def in_capitals(words: Sequence[str]) -> bool:
    """Whether capitals are the rule here. An aligner's own marks, such as "sp", may be in lower case."""
    cased = [word for word in words if word.lower() != word.upper()]
    return sum(word.isupper() for word in cased) > 0.75 * len(cased)


class Story:
    """One story's words and what follows each, mended in place."""

    def __init__(self, written: list[str], separators: list[str]) -> None:
        self.written, self.separators = written, separators

    @cached_property
    def language(self) -> str | None:
        return likely_language([bare(word) for word in self.written])

    def lower(self) -> None:
        """Keep only the capitals that are certain: English "I", and a sentence's first after a full stop."""
        turkish = str.maketrans("İI", "iı") if any("İ" in word for word in self.written) else {}
        ends = list(map(ends_sentence, self.written, self.separators))
        for place, (word, opens) in enumerate(zip(self.written, [any(ends), *ends], strict=False)):
            lowered = word.translate(turkish).lower()
            if _PRONOUN_I.match(lowered) and self.language == "en":
                lowered = _PRONOUN_I.sub(r"\1I", lowered)
            elif (opens or _TITLE.fullmatch(word)) and (letter := regex.search(r"\w", word)):
                lowered = word[: letter.end()] + lowered[letter.end() :]
            self.written[place] = lowered

    def join(self, *, transcribed: bool) -> None:
        """Take out the spaces that print does not have. A transcript's spaces in Thai are its author's."""
        wide = 2 * sum(bool(_WIDE.match(word)) for word in self.written) > len(self.written)
        for place in range(len(self.written) - 1):
            before, space, after = self.separators[place].partition(" ")
            if not space or " " in after:
                continue
            left, right = self.written[place] + before, after + self.written[place + 1]
            pair, sides = f"{left}\t{right}", (left[-1], right[0])
            if (
                (any if wide else all)(map(_WIDE.match, sides))
                or (not transcribed and all(map(is_unspaced, sides)))
                or _TOGETHER.search(pair)
                or (_CLITIC.search(pair) and self.language != "nl")
            ):
                self.separators[place] = before + after
            elif not transcribed:
                self._restore_apostrophe(place, pair)

    def _restore_apostrophe(self, place: int, pair: str) -> None:
        """The apostrophe goes with the clitic, as in tables that keep it."""
        following = self.written[place + 1]
        if _BARE_NOT.search(pair):
            self.written[place + 1] = f"{following[0]}'{following[1:]}"
        elif not any(rule.search(pair) and code == self.language for code, rule in _APOSTROPHES.items()):
            return
        elif self.language == "en":
            self.written[place + 1] = f"'{following}"
        else:
            self.written[place] += "'"
        self.separators[place] = ""
