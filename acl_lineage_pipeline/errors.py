"""What goes wrong, and what each error asks its catcher to do.

ConfigError          the call or the config is wrong; the command exits 2
InvalidFact          one input is wrong; count it and go on
  NotAFact           it does not even claim to be a fact
Busy                 the pipeline cannot take this batch now; ask the sender to retry
DeliveryError        raised by an exporter
  Retryable          try again
  Rejected           the backend will never take this fact
    KeyRefused       it answered 401 or 403
  KeyUnavailable     the key cannot be read, or may not be sent
  Skipped            this route cannot carry the fact, by design; no failure
  NotTried           an earlier fact of the batch failed, so this one was not sent
"""

__all__ = [
    "Busy",
    "ConfigError",
    "DeliveryError",
    "InvalidFact",
    "KeyRefused",
    "KeyUnavailable",
    "NotAFact",
    "NotTried",
    "Rejected",
    "Retryable",
    "Skipped",
]


class ConfigError(Exception):
    """The call or the config is wrong. A command exits 2."""


class InvalidFact(ValueError):
    """One input is wrong. It is counted as `invalid`, and costs no other fact."""


class NotAFact(InvalidFact):
    """An input that does not claim to be a fact, such as another kind of log record."""


class Busy(Exception):
    """The pipeline cannot take a batch now. Nothing of it was admitted, so send it again."""


class DeliveryError(Exception):
    """The base of what an exporter raises to say what should become of a fact."""


class Retryable(DeliveryError):
    """A failure that another try may mend. `after` is the seconds that the backend asked to wait.

    An `outage` is no fault of this fact, so it is waited out, unless `max_retries` is set.
    Other failures get a bounded number of tries while the backend takes other facts.
    """

    def __init__(self, message: str, *, after: float | None = None, outage: bool = True) -> None:
        super().__init__(message)
        self.after = after
        self.outage = outage


class Rejected(DeliveryError):
    """The backend will never take this fact. In a stored queue it becomes a dead letter."""


class KeyRefused(Rejected):
    """The backend refused the key. The facts wait for a good one, unless `on_refused_key: reject`.

    Set `forbidden` for a 403, which may be about one fact. That fact is rejected once others pass.
    """

    def __init__(self, message: str = "", *, forbidden: bool = False) -> None:
        super().__init__(message)
        self.forbidden = forbidden


class KeyUnavailable(DeliveryError):
    """The key cannot be read, or may not be sent. The facts wait for it."""


class Skipped(DeliveryError):
    """The exporter cannot carry this fact, by design. It is no failure."""


class NotTried(DeliveryError):
    """An outcome of `export_batch`: this fact was not sent, so it spends none of its retries."""

    def __init__(self, message: str = "not tried") -> None:
        super().__init__(message)
