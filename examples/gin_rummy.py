"""A scripted player for `rlcard/gin-rummy`, which plays for the least deadwood and knocks as soon as it may.

jaxrl-masked evaluate RUN --opponent examples/gin_rummy.py:expert
"""

from functools import cache
from itertools import combinations

import numpy as np

# RLCard's actions. A card is 13 * suit + rank, and is discarded or knocked with by adding it to the last two.
TAKE_UPCARD, DISCARD, KNOCK = 3, 6, 58

RUNS = [
    range(13 * suit + low, 13 * suit + low + n)
    for suit in range(4)
    for n in (3, 4, 5)
    for low in range(14 - n)
]
SETS = [cards for rank in range(13) for n in (3, 4) for cards in combinations(range(rank, 52, 13), n)]
# The melds that begin with each card, with a bit for each of their cards.
MELDS = [[sum(1 << x for x in meld) for meld in RUNS + SETS if meld[0] == card] for card in range(52)]


@cache
def deadwood(hand):
    """The least sum of the cards that are in no meld, where `hand` has a bit for each card."""
    if not hand:
        return 0
    card = (hand & -hand).bit_length() - 1
    melded = (deadwood(hand ^ meld) for meld in MELDS[card] if hand & meld == meld)
    return min([min(card % 13 + 1, 10) + deadwood(hand ^ 1 << card), *melded])


def expert(obs, *, mask, env):
    if deadwood.cache_info().currsize > 1_000_000:
        deadwood.cache_clear()
    cards = np.flatnonzero(obs[0]).tolist()
    hand = sum(1 << x for x in cards)
    if mask[TAKE_UPCARD]:
        taken = hand | 1 << int(obs[1].argmax())
        if min(deadwood(taken ^ 1 << x) for x in cards) < deadwood(hand):
            return TAKE_UPCARD
    for first in (KNOCK, DISCARD):
        if choices := [x for x in cards if mask[first + x]]:
            return first + min(choices, key=lambda x: deadwood(hand ^ 1 << x))
    return next(x for x in np.flatnonzero(mask) if x != TAKE_UPCARD)  # to draw, to go gin, or to score
