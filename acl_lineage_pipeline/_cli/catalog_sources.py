"""Gets a catalog command's answer from a catalog file, a running service, or files of facts."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Protocol, TypeVar, cast

import attrs
import click

from .._text import printable
from ..errors import ConfigError
from . import garbage

if TYPE_CHECKING:
    from .._catalog.reader import Catalog
    from .._catalog.store import CatalogBatch
    from ..facts import Fact
    from ..settings import Limits

_ROUTE = "/catalog/ask"
_SECONDS_TO_ANSWER = 600

Answer_co = TypeVar("Answer_co", covariant=True)


class _Question(Protocol[Answer_co]):
    def answer_from(self, catalog: "Catalog") -> Answer_co: ...


@attrs.define(kw_only=True)
class Source:
    """Where a question is answered, as the options that the four commands share describe it."""

    catalog: Path | None
    facts: Sequence[str]
    endpoint: str | None
    configs: Sequence[str]
    pipeline: str | None
    ca_file: str | None
    cert_file: str | None
    failed: bool = False
    """A fact was invalid, or a processor failed on it, so the answer may lack a part."""

    def __attrs_post_init__(self) -> None:
        if sum(map(bool, (self.catalog, self.facts, self.endpoint))) != 1:
            raise click.UsageError("give one of --catalog FILE, --facts FILE... and --endpoint URL")
        if self.catalog and self.configs:
            raise click.UsageError("--config goes with --facts or --endpoint")
        if self.pipeline and not (self.facts and self.configs):
            raise click.UsageError("--pipeline goes with --facts and --config")

    @garbage.collected_after(garbage.QUESTION)
    def ask(self, question: _Question[Answer_co]) -> Answer_co:
        """Answer the question from the file, the service or the facts that the options name."""
        from .._catalog.reader import Catalog

        if self.endpoint:
            return self._ask_service(question)
        if self.catalog:
            with Catalog.open(self.catalog) as catalog:
                return question.answer_from(catalog)
        from .._catalog.database import in_memory
        from .._catalog.store import CatalogStore
        from .._storage.sqlite import transaction

        is_about_the_past = getattr(question, "as_of", True) is not None
        with contextlib.closing(in_memory()) as database:
            store = CatalogStore(database, keeps_history=is_about_the_past)
            with transaction(database), store.batch() as batch:
                self._load(batch)
            return question.answer_from(Catalog(database))

    def _ask_service(self, question: _Question[Answer_co]) -> Answer_co:
        import msgspec

        from .._catalog.questions import Refusal
        from .address import Address

        address = Address(self.configs, self.endpoint, self.ca_file, self.cert_file)
        body = address.post(_ROUTE, msgspec.json.encode(question), _SECONDS_TO_ANSWER)
        with contextlib.suppress(msgspec.DecodeError):
            raise ConfigError(msgspec.json.decode(body, type=Refusal).refused)
        try:
            return cast(Answer_co, msgspec.json.decode(body, type=vars(type(question))["Answer"]))
        except msgspec.DecodeError:
            raise click.ClickException(f"{self.endpoint} is not a status extension") from None

    def _load(self, batch: "CatalogBatch") -> None:
        """Put the facts into a catalog, through the processors of `--config` if there is one."""
        from .._processing.derivation import Deriver
        from ..component import Delivery
        from ..settings import Limits

        def take(fact: "Fact") -> None:
            batch.deliver(Delivery(fact))

        if self.configs:
            from . import inputs

            config, pipeline = inputs.processors_of(self.configs, (), self.pipeline)
            facts = self._read(config.service.limits)
            if inputs.process(facts, config, pipeline, take, batch.note_removals):
                self.failed = True
        else:
            for fact in Deriver().derive_each(self._read(Limits())):
                take(fact)

    def _read(self, limits: "Limits") -> Iterator["Fact"]:
        """Yield the valid facts of the files, and report the invalid ones on stderr."""
        from ..facts import Fact
        from ..files import read_facts

        for file in self.facts:
            try:
                with click.open_file(file, "rb") as stream:
                    name = "stdin" if file == "-" else file
                    for outcome in read_facts(cast(BinaryIO, stream), name, limits):
                        if isinstance(outcome, Fact):
                            yield outcome
                        elif outcome.reason:
                            self.failed = True
                            click.echo(printable(f"{outcome.place}: {outcome.reason}"), err=True)
            except OSError as error:
                raise ConfigError(f"{file}: {error.strerror or error}") from None
