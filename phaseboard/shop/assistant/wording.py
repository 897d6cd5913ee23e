"""What plain code can tell from an order in English words, to hold a model's draft against."""

import heapq
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

# Products shown to the model. More cost tokens, and fewer may leave out the one that is meant.
CANDIDATES = 60

_SMALL = "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
_TEENS = "sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBERS = {word: n for n, word in enumerate(f"{_SMALL} {_TEENS}".split(), 1)}
_NUMBERS |= {word: n * 10 for n, word in enumerate(_TENS.split(), 2)}
_MULTIPLES = {"dozen": 12, "hundred": 100, "thousand": 1000, "pair": 2, "couple": 2}
_ARTICLES = {"a", "an", "another", "single"}
# Any other word beside a product may change what is meant, as "boxes of" and "green" do.
_FILLER = """also buy can could d for get hello hi i is item kindly like ll me need of order
    our pc pcs piece place please qty quantity send ship subject take thank the to unit us want we
    would x you"""
_HEDGES = """actually already broken but cancel change cost damaged each either except if ignore
    instead maybe month no not or price quote rather refund return same t unless was week were"""

_WORD = re.compile(r"\d{1,3}(?:,\d{3}){1,3}(?!\d)|\d+(?:\.\d+)?|[^\W\d_]+")
_CODE = re.compile(r"\w(?:[\w./-]*\w)?")
_CLAUSE_END = re.compile(r"[\n;!?&+]|[,.](?!\w)|(?<=\D),|\b(?:and|plus)\b", re.IGNORECASE)


@dataclass
class Reading:
    # Each product that the text names, with the quantity beside it.
    lines: Counter[str] = field(default_factory=Counter)
    # Every number in the text.
    quantities: set[int] = field(default_factory=set)
    doubts: list[str] = field(default_factory=list)


def words(text: str) -> list[str]:
    return [_singular(word) for word in _WORD.findall(text.lower())]


def candidates(text: str, products: Iterable[tuple[str, str]]) -> list[str]:
    """The SKUs of the `(sku, name)` pairs that the text comes nearest to naming."""
    said, codes = set(words(text)), set(_CODE.findall(text.upper()))
    scored = []
    for sku, name in products:
        own = set(words(name))
        shared = {word for word in own & said if word.isalpha() and word not in _ARTICLES}
        if shared or sku in codes:
            scored.append((sku in codes, len(own & said) / max(1, len(own)), len(shared), sku))
    return sorted(each[-1] for each in heapq.nlargest(CANDIDATES, scored))


def read(text: str, names: Mapping[str, str]) -> Reading:
    """`names` has the candidates' names by SKU. A doubt repeats none of the customer's words."""
    reading, filler = Reading(), set(words(_FILLER))
    name_words = {sku: Counter(words(name)) for sku, name in names.items()}
    doubts = []
    if set(words(text)) & set(words(_HEDGES)) or re.search(r"[?>]", text):
        doubts.append("The text asks, quotes or qualifies something.")
    for clause in _CLAUSE_END.split(text):
        # An ordinary word may also be a SKU, so it counts as one only in capitals.
        coded = [c for c in _CODE.findall(clause) if c.upper() in names and not _plain_word(c)]
        said = words(_CODE.sub(lambda m, coded=coded: "" if m[0] in coded else m[0], clause))
        skus = list(dict.fromkeys(map(str.upper, coded))) or _best_named(said, name_words)
        rest = _without(said, name_words[skus[0]]) if skus else said
        amounts, others = _quantities(rest)
        reading.quantities.update(amounts, _quantities(said)[0])
        if not skus:
            if amounts:
                doubts.append("A quantity in the text belongs to no product.")
            continue
        sku = skus[0]
        if len(skus) > 1 or len(amounts) != 1 or sku in reading.lines:
            doubts.append(f"The text is not clear about {' or '.join(skus[:3])}.")
        elif set(others) - filler or not (coded or name_words[sku] <= Counter(said)):
            doubts.append(f"The text may mean something other than {amounts[0]} of {sku}.")
        if len(skus) == len(amounts) == 1:
            reading.lines[sku] += amounts[0]
    reading.quantities.update(reading.lines.values())
    reading.doubts = list(dict.fromkeys(doubts))
    return reading


def _best_named(said: list[str], name_words: Mapping[str, Counter[str]]) -> list[str]:
    scores = {}
    for sku, own in name_words.items():
        shared = own.keys() & said
        if any(word.isalpha() for word in shared - _ARTICLES):
            scores[sku] = len(shared), len(shared) == len(own)
    best = max(scores.values(), default=None)
    return [sku for sku, score in scores.items() if score == best]


def _without(said: list[str], name: Counter[str]) -> list[str]:
    left, rest = name.copy(), []
    for word in reversed(said):  # a quantity comes before a number that is part of the name
        left[word] -= 1
        if left[word] < 0:
            rest.append(word)
    return rest[::-1]


def _quantities(said: list[str]) -> tuple[list[int], list[str]]:
    """The numbers among these words, and the other words. "A" is 1 only where no other is."""
    amounts, others, previous = list[int](), list[str](), ""
    for word in said:
        digits = word.replace(",", "")
        number = int(digits) if digits.isdecimal() and len(digits) < 10 else _NUMBERS.get(word)
        follows_number = bool(amounts) and (previous in _NUMBERS or previous.isdecimal())
        if word in _MULTIPLES:
            amount = _MULTIPLES[word] * (amounts.pop() if follows_number else 1)
            amounts.append(amount // 2 if "half" in others[-1:] else amount)
        elif number and previous in _TENS.split() and word in _NUMBERS and number < 10:
            amounts[-1] += number
        elif number:
            amounts.append(number)
        elif word not in _ARTICLES:
            others.append(word)
        previous = word
    return amounts or [1] * bool(_ARTICLES & set(said)), others


def _plain_word(code: str) -> bool:
    return code.isalpha() and not code.isupper()


def _singular(word: str) -> str:
    if len(word) < 4 or word.endswith("ss"):
        return word
    return re.sub(r"(?<=ss|ch|sh)es$|(?<=x)es$|s$", "", re.sub(r"ies$", "y", word))
