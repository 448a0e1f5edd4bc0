"""Keeping a key out of messages, logs and files."""

import hashlib
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from scaling.errors import AuthenticationError

KEY_VARIABLES = FLOPS_KEY, QUEUE_KEY = "CS336_API_KEY", "A3_API_KEY"
MASK = "[key]"
TELLING_LENGTH = 8
"""Shorter keys are masked only as whole words, or the key `1` would mangle every number."""
HASH_ROUNDS = 20_000
"""A few milliseconds. Keys can be as short as eight digits, and ledgers get shared."""

_in_use: ContextVar["Secret | None"] = ContextVar("secret", default=None)


class Secret:
    """A key that never prints, and that finds itself in text however it was escaped."""

    def __init__(self, key: str, origin: str = "the call") -> None:
        self.value, self.origin = key.strip(), origin
        if not self.value or not self.value.isprintable():
            raise AuthenticationError("The key must be one line of text. Nothing was spent.")
        # A server may repeat only the long middle word of an SSH key.
        words = [word for word in self.value.split() if len(word) >= 2 * TELLING_LENGTH]
        pattern = "|".join("".join(map(_spellings, part)) for part in (self.value, *words))
        if len(self.value) < TELLING_LENGTH:
            pattern = rf"(?<![\w.])(?:{pattern})(?!\w|\.\d)"
        self._pattern = re.compile(pattern, re.IGNORECASE)

    def mask(self, text: str) -> str:
        return self._pattern.sub(MASK, text)

    def fingerprint(self, context: str) -> str:
        """A hash that differs between keys and between contexts."""
        key, salt = self.value.encode(), context.encode()
        return hashlib.pbkdf2_hmac("sha256", key, salt, HASH_ROUNDS).hex()

    @contextmanager
    def masking_logs(self) -> Iterator[None]:
        """Mask the key in what urllib3 logs meanwhile, which includes whole URLs."""
        token = _in_use.set(self)
        try:
            yield
        finally:
            _in_use.reset(token)


def _spellings(character: str) -> str:
    """A pattern for one character: plain, escaped as in JSON or Python, or URL-encoded."""
    encoded = "".join(f"%(?:25)?{byte:02x}" for byte in character.encode())
    plain = "[ +]" if character in " +" else re.escape(character)
    return rf"(?:\\?{plain}|{encoded}|\\u{ord(character):04x})"


def _mask_record(record: logging.LogRecord) -> bool:
    if secret := _in_use.get():
        record.msg, record.args = secret.mask(record.getMessage()), None
        record.exc_info = None
    return True


# A filter on a parent logger does not see its children's records, so each is named.
for _module in ("connection", "connectionpool", "poolmanager", "response", "util.retry"):
    logging.getLogger(f"urllib3.{_module}").addFilter(_mask_record)
