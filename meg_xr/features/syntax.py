"""Syntactic features of heard words, from one shared spaCy parse."""

import threading
from collections import Counter
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import PositiveInt

from meg_xr.errors import InputError
from meg_xr.features.arrays import as_features, check_count, held_out_parts, one_hot, story_rows
from meg_xr.features.kinds import NameOrPath, kind, outlining
from meg_xr.features.languages import check_language
from meg_xr.features.lexical import frequency, length
from meg_xr.features.orthography import PrintedText, bare_words, sentence_rows
from meg_xr.features.pipelines import PIPELINE, Pipeline, find_pipeline
from meg_xr.features.transcripts import Texts
from meg_xr.features.trees import constituent_counts

# Text without marked sentences is parsed in pieces of this many words, to bound the parser's memory.
_PIECE = 5000
_PARSING = threading.Lock()
_PARSER_BYTES = 1e9
_USUAL_TAGS, _USUAL_LABELS = 17, 45  # universal parts of speech, and English dependency labels
_parsed_kind = kind(libraries=["spacy", "wordfreq"], text_only=True)


class _Word(NamedTuple):
    pos: str
    tag: str
    dep: str
    nodes: int
    opens_sentence: bool


@_parsed_kind
def pos(words: pd.DataFrame, *, pipeline: NameOrPath = PIPELINE, sentence: str | None = None) -> xr.DataArray:
    """One-hot universal part of speech.

    Parameters
    ----------
    words
        The word table.
    pipeline
        A spaCy pipeline, by name or folder.
    sentence
        The column that numbers sentences, if its name is unusual.
    """
    parsed, about = _parse(words, pipeline, sentence)
    return one_hot(words, [word.pos for word in parsed], kind="pos", **about)


@_parsed_kind
def dep(words: pd.DataFrame, *, pipeline: NameOrPath = PIPELINE, sentence: str | None = None) -> xr.DataArray:
    """One-hot dependency label.

    Parameters
    ----------
    words
        The word table.
    pipeline
        A spaCy pipeline, by name or folder.
    sentence
        The column that numbers sentences, if its name is unusual.
    """
    parsed, about = _parse(words, pipeline, sentence)
    return one_hot(words, [word.dep for word in parsed], kind="dep", **about)


@_parsed_kind
def node_count(
    words: pd.DataFrame,
    *,
    trees: Texts | None = None,
    pipeline: NameOrPath = PIPELINE,
    sentence: str | None = None,
) -> xr.DataArray:
    """The number of subtrees that each word completes.

    Parameters
    ----------
    words
        The word table.
    trees
        Bracketed constituency trees, in a folder of files named by story or as transcripts are given. Default:
        dependency subtrees.
    pipeline
        A spaCy pipeline, by name or folder.
    sentence
        The column that numbers sentences, if its name is unusual.
    """
    if trees is not None:
        return as_features(words, constituent_counts(words, trees), ["node_count"], kind="node_count")
    parsed, about = _parse(words, pipeline, sentence)
    return as_features(words, [word.nodes for word in parsed], ["node_count"], kind="node_count", **about)


@_parsed_kind
def complexity(
    words: pd.DataFrame,
    *,
    trees: Texts | None = None,
    pipeline: NameOrPath = PIPELINE,
    sentence: str | None = None,
    language: str = "en",
) -> xr.DataArray:
    """Node count, length and frequency: the complexity metrics of Oota et al. (2023).

    Parameters
    ----------
    words
        The word table.
    trees
        Bracketed constituency trees, in a folder of files named by story or as transcripts are given. Default:
        dependency subtrees.
    pipeline
        A spaCy pipeline, by name or folder.
    sentence
        The column that numbers sentences, if its name is unusual.
    language
        For the frequencies.
    """
    nodes = node_count(words, trees=trees, pipeline=pipeline, sentence=sentence)
    values = np.hstack([nodes, length(words), frequency(words, language=language)])
    about = nodes.attrs | {"kind": "complexity", "language": language}
    return as_features(words, values, ["node_count", "length", "frequency"], **about)


@_parsed_kind
def syntactic_surprisal(
    words: pd.DataFrame,
    *,
    order: PositiveInt = 3,
    pipeline: NameOrPath = PIPELINE,
    sentence: str | None = None,
) -> xr.DataArray:
    """-log2 of the probability of each word's fine-grained tag given the ``order - 1`` tags before it.

    The model is a Witten-Bell interpolated n-gram, counted on the other stories (for a single story, on the
    other four of five contiguous parts). Histories start afresh with each sentence.

    Parameters
    ----------
    words
        The word table.
    order
        Tags in the n-gram.
    pipeline
        A spaCy pipeline, by name or folder.
    sentence
        The column that numbers sentences, if its name is unusual.
    """
    check_count("order", order, 1, 10)
    parsed, about = _parse(words, pipeline, sentence)
    grams: dict[int, tuple[str, ...]] = {}
    for rows in story_rows(words["story"]).values():
        gram: tuple[str, ...] = ()
        for row in rows:
            history = ("",) * (order - 1) if parsed[row].opens_sentence else gram[1:]
            grams[row] = gram = (*history, parsed[row].tag)
    n_tags = len({word.tag for word in parsed})
    total = Counter(grams.values())
    bits = np.empty(len(words))
    for rows in held_out_parts(words["story"]):
        held = [grams[row] for row in rows]
        bits[rows] = -np.log2(_witten_bell(total - Counter(held), held, n_tags))
    return as_features(
        words, bits, ["syntactic_surprisal"], kind="syntactic_surprisal", order=int(order), **about
    )


def _witten_bell(train: Counter[tuple[str, ...]], grams: list[tuple[str, ...]], n_tags: int) -> np.ndarray:
    """P(tag | history) = (count + T P(tag | shorter history)) / (N + T), for N tags of T kinds after it."""
    probability = np.full(len(grams), 1 / n_tags)
    for size in range(1, len(grams[0]) + 1):
        counts: Counter[tuple[str, ...]] = Counter()
        totals: Counter[tuple[str, ...]] = Counter()
        for gram, count in train.items():
            counts[gram[-size:]] += count
            totals[gram[-size:-1]] += count
        kinds = Counter(gram[:-1] for gram in counts)
        for row, gram in enumerate(grams):
            if kind := kinds[gram[-size:-1]]:
                probability[row] = (counts[gram[-size:]] + kind * probability[row]) / (
                    totals[gram[-size:-1]] + kind
                )
    return probability


def _parse(
    words: pd.DataFrame, pipeline: NameOrPath, sentence: str | None
) -> tuple[list[_Word], dict[str, Any]]:
    """Each word's labels, and the attributes that say where they came from."""
    sentences, found = sentence_rows(words, sentence), find_pipeline(str(pipeline))
    if "parser" not in found.components:
        raise InputError(f"The spaCy pipeline '{pipeline}' has no parser. Use one such as '{PIPELINE}'.")
    advice = "Give a pipeline for their language as pipeline=."
    check_language(bare_words(words), found.language, f"The spaCy pipeline '{pipeline}'", advice)
    if outlining(revision=found.revision, memory=_PARSER_BYTES):
        return [
            _Word(str(n % _USUAL_TAGS), "", str(n % _USUAL_LABELS), 0, True) for n in range(len(words))
        ], {}
    printed = PrintedText(words)
    groups = sentences or story_rows(words["story"]).values()
    pieces = [rows[start : start + _PIECE] for rows in groups for start in range(0, len(rows), _PIECE)]
    passages = (printed.passage(rows, closed=True) for rows in pieces)
    texts = tuple((text, tuple(starts), tuple(stops)) for text, starts, stops in passages)
    with _PARSING:
        parsed = _parse_texts(found, texts, sentences is not None)
    about = {"pipeline": str(pipeline), "revision": found.revision, "lower_cased": printed.lower_cased}
    return [parsed[place] for place in np.argsort(np.concatenate(pieces))], about


@lru_cache(maxsize=2)
def _parser(pipeline: Pipeline) -> Any:
    return pipeline.load(exclude=["ner", "lemmatizer"])


@lru_cache(maxsize=2)
def _parse_texts(
    pipeline: Pipeline, texts: tuple[tuple[str, tuple, tuple], ...], marked: bool
) -> list[_Word]:
    nlp = _parser(pipeline)
    docs = [nlp.make_doc(text) for text, _, _ in texts]
    if marked:
        for token in (token for doc in docs for token in doc):
            token.is_sent_start = token.i == 0
    done = nlp.pipe(docs, batch_size=64 if marked else 1)
    return [word for doc, (_, *edges) in zip(done, texts, strict=True) for word in _heard_words(doc, *edges)]


def _heard_words(doc: Any, starts: tuple[int, ...], stops: tuple[int, ...]) -> list[_Word]:
    """A word of several tokens, such as "didn't", takes the labels of the one nearest the root."""
    completed = Counter(
        max(node.i for node in token.subtree if not node.is_punct) for token in doc if not token.is_punct
    )
    heard, sentence = [], None
    for start, stop, following in zip(starts, stops, [*starts[1:], len(doc.text)], strict=True):
        tokens = doc.char_span(start, stop, alignment_mode="expand")
        head = min(tokens, key=lambda token: (token.is_punct, sum(1 for _ in token.ancestors)))
        # A token that runs on into the next word is completed there.
        nodes = sum(completed.pop(token.i, 0) for token in tokens if token.idx + len(token) <= following)
        root = [head, *head.ancestors][-1].i
        heard.append(_Word(head.pos_, head.tag_ or head.pos_, head.dep_, nodes, root != sentence))
        sentence = root
    return heard
