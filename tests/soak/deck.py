"""Random choices in which each has its turn."""

from collections.abc import Iterator, Sequence
from random import Random
from typing import TypeVar

Card = TypeVar("Card")


def deal(cards: Sequence[Card], random: Random) -> Iterator[Card]:
    """Shuffles again whenever all have been dealt."""
    while True:
        yield from random.sample(cards, len(cards))
