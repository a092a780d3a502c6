"""What goes wrong, and what each error asks its catcher to do.

ConfigError          the call or the config is wrong; the command exits 2
InvalidFact          one input is wrong; count it and go on
  NotAFact           it does not even claim to be a fact
Busy                 the pipeline cannot take this batch now; ask the sender to retry
DeliveryError        raised by an exporter
  Retryable          try again
  Rejected           the backend will never take this fact
  KeyUnavailable     the key cannot be read, or may not be sent
  Skipped            this route cannot carry the fact, by design; no failure
"""

__all__ = [
    "Busy",
    "ConfigError",
    "DeliveryError",
    "InvalidFact",
    "KeyUnavailable",
    "NotAFact",
    "Rejected",
    "Retryable",
    "Skipped",
]


class ConfigError(Exception):
    pass


class InvalidFact(ValueError):
    pass


class NotAFact(InvalidFact):
    pass


class Busy(Exception):
    pass


class DeliveryError(Exception):
    pass


class Retryable(DeliveryError):
    """`after` is the wait in seconds that the backend asked for.

    An `outage` is no fault of this fact, so a stored queue waits it out without end.
    Other failures get a bounded number of tries.
    """

    def __init__(self, message: str, *, after: float | None = None, outage: bool = True) -> None:
        super().__init__(message)
        self.after = after
        self.outage = outage


class Rejected(DeliveryError):
    pass


class KeyUnavailable(DeliveryError):
    pass


class Skipped(DeliveryError):
    pass
