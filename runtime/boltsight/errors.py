"""The two ways in which work is declined, and how to word them safely."""


class InputError(ValueError):
    """A file, message, model or setting cannot be used. The text is one line that names the cause."""


class NotSearched(Exception):
    """A task cannot run on this frame. The text is the reason that goes into the result's `skipped`."""


def printable(text: str) -> str:
    """Names come from files and senders: they must not move a terminal's cursor, nor fail to encode."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
