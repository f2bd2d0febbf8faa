"""Errors meant for users. Each message names the input, the cause and the remedy."""

from pathlib import Path


class SynthctError(Exception):
    """A failure that the command line shows without a traceback."""

    exit_status = 1


class InputError(SynthctError, ValueError):
    """An input, option or output path was refused."""

    exit_status = 2


class CheckError(SynthctError):
    """The work ran, but its result failed a check and must not be used."""

    exit_status = 3


class OutputError(SynthctError):
    """A file could not be written. This ends a whole batch, as no single case is at fault."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return (
            f"{self.path} could not be written: {self.cause}. Check the free space and your "
            "rights there, and close it in other programs."
        )
