"""The error that fails a run."""


class Failure(Exception):
    """An engine gave a wrong answer or did not finish. A missed target is not a failure."""
