"""What the commands say on standard error."""

import sys


def complain(text: str) -> None:
    """One line, whatever a file's name or contents have put into the text."""
    print("boltsight:", printable(text), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)
