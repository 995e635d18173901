"""The two ways in which work is declined, how to word them safely, and the exit statuses."""

#: A bolt is not ok; input or usage is bad, or frames were lost; boltsight itself has failed.
FOUND, REFUSED, FAILED = 1, 2, 3
NO_MEMORY = "there is not enough memory for it"


class InputError(ValueError):
    """A file, message, model or setting cannot be used. The text is one line that names the cause."""


class NotSearched(Exception):
    """A task cannot run on this frame. The text is the reason that goes into the result's `skipped`."""


def printable(text: str) -> str:
    """Names come from files and senders: they must not move a terminal's cursor, nor fail to encode."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
