"""Messages for the user: the `dermbof` logger, and the notes that results store."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

logger = logging.getLogger("dermbof")


@dataclass(frozen=True)
class Message:
    """A note on a data set, a model or a run, which can be logged and also stored in the results.

    Attributes
    ----------
    text : str
        The message, without a prefix for its level.
    level : int
        A `logging` level. `str` prefixes the text with "Warning: " from `logging.WARNING` upwards.
    """

    text: str
    level: int = logging.INFO

    @classmethod
    def warning(cls, text: str) -> Self:
        """Create a message of level `logging.WARNING`."""
        return cls(text, logging.WARNING)

    @property
    def is_warning(self) -> bool:
        return self.level >= logging.WARNING

    def __str__(self) -> str:
        return f"Warning: {self.text}" if self.is_warning else self.text


def log_messages(messages: Iterable[Message]) -> None:
    """Send each message to the `dermbof` logger at its level."""
    for message in messages:
        logger.log(message.level, message.text)
