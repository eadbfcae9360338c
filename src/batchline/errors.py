"""The errors that users see. Each gives the place, the value and the remedy."""

from __future__ import annotations

from typing import NamedTuple


class Place(NamedTuple):
    """Where a row is stored: `row` counts within `file`, or in the source if a file is a row."""

    file: str | None
    row: int
    byte: int | None = None


class DataError(ValueError):
    """A row that cannot be read, transformed or collated.

    Attributes:
        cause: What is wrong, as text. The exception behind it, if any, is `__cause__`.
        file: The file that holds the row, or None for rows in memory.
        row: The row's number in its source, or in its file where a file holds many.
    """

    def __init__(
        self,
        cause: str,
        file: str | None = None,
        row: int | None = None,
        byte: int | None = None,
        remedy: str = "",
    ) -> None:
        super().__init__(cause, file, row, byte, remedy)
        self.cause = cause
        self.file = file
        self.row = row
        self.byte = byte
        self.remedy = remedy

    def __str__(self) -> str:
        parts = [] if self.file is None else [self.file]
        parts += [] if self.row is None else [f"row {self.row}"]
        place = ", ".join(parts) + ("" if self.byte is None else f" (byte {self.byte})")
        message = printable(f"{place}: {self.cause}" if place else self.cause)
        return f"{message.rstrip('.')}.\n{self.remedy}".rstrip()

    def without_frames(self) -> DataError:
        """Drop the tracebacks, before keeping this error: their frames hold whole batches."""
        chain: list[BaseException] = [self]
        for error in chain:
            error.__traceback__ = None
            chain += [e for e in (error.__cause__, error.__context__) if e and e not in chain]
        return self


class UsageError(ValueError):
    """A mistake in the program, not in a row, so `max_errors` never passes over it."""


class UnknownKey(UsageError, KeyError):
    """A field or a lookup key that does not exist."""

    __str__ = ValueError.__str__  # KeyError would quote the message


class OutOfRange(UsageError, IndexError):
    """A row number outside the dataset."""


def printable(text: str) -> str:
    """Escape control characters, so that a file's name cannot drive the terminal that shows it."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
