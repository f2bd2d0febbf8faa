"""Errors meant for users. Each message names the input, the cause and the remedy."""


class SynthctError(Exception):
    """A failure that the command line shows without a traceback."""

    exit_status = 1


class InputError(SynthctError, ValueError):
    """An input, option or output place was refused."""

    exit_status = 2


class CheckError(SynthctError):
    """The work ran, but its result failed a check and must not be used."""

    exit_status = 3
