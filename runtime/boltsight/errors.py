"""The two ways in which work is declined."""


class InputError(ValueError):
    """A file, message, model or setting cannot be used. The text is one line that names the cause."""


class NotSearched(Exception):
    """A task cannot run on this frame. The text is the reason that goes into the result's `skipped`."""
