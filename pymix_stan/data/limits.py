"""Sizes past which a request is refused at once, before it can run out of memory."""

MOST_CELLS = 200_000_000
"""Numbers in any one array: 1.6 GB."""

MOST_SAMPLED_CELLS = 50_000_000
"""The same for what passes through Stan, which holds several copies and writes text."""

MOST_INTEGER = 2**31 - 1
"""Stan's integers have 32 bits."""


def check(cells: float, what: str, remedy: str, most: int = MOST_CELLS) -> None:
    if cells > most:
        raise ValueError(
            f"{what.capitalize()} is {cells:,.0f}, over the limit of {most:,}. {remedy}"
        )
