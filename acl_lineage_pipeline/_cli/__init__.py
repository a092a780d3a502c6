"""The `acl-lineage` command. A command's module is imported only when it runs."""

from . import hangup

hangup.hold_for_run()  # before the imports, which take a while

# ruff: noqa: E402
import errno
import sys
from importlib import import_module
from typing import Any

import click

from .._text import printable
from ..errors import ConfigError
from . import streams

_COMMANDS = {
    "demo": ("demo", "Show what it does with a node's facts, with nothing else installed."),
    "run": ("run", "Run the service."),
    "send": ("send", "Deliver files of facts, then exit."),
    "render": ("render", "Print the OpenLineage events of files of facts."),
    "validate": ("config", "Check a config without starting it."),
    "print-config": ("config", "Print a config with its defaults filled in."),
    "components": ("components", "List the installed components and their settings."),
    "doctor": ("doctor", "Check that each backend and node can be used."),
    "status": ("remote", "Show a running service's counters."),
    "flush": ("remote", "Wait until a running service has delivered its queues."),
    "resend": ("remote", "Have a running service send every definition again."),
    "plan": ("plan", "Show how each catalog differs from the facts, and write nothing."),
    "reconcile": ("reconcile", "Make each catalog match the kept state."),
    "forget": ("forget", "Take datasets out of the kept state, and out of the catalogs."),
    "backup": ("backup", "Copy the store and the embedded catalog."),
    "restore": ("backup", "Put a backup in place of the store and the embedded catalog."),
    "dead-letters": ("dead_letters", "List, retry or discard what could not be delivered."),
    "lineage": ("catalog", "Show where a dataset or field comes from, or goes."),
    "access": ("catalog", "Show which roles see which fields."),
    "changes": ("catalog", "List the grants, masks and fields that changed in a period."),
    "exposure": ("catalog", "Find masked data that ends up in the clear."),
    "check": ("check", "Show what a dbt manifest or some facts would expose, before a deploy."),
}


class _WrongConfig(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = import_module(f".{_COMMANDS[cmd_name][0]}", __name__)
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])

    def main(self, *arguments: Any, **options: Any) -> Any:
        streams.fill_closed()
        try:
            try:
                return super().main(*arguments, **options)
            finally:
                sys.stdout.flush()
        except OSError as error:
            streams.discard_unwritable_output()
            if error.errno != errno.EPIPE:
                cause = ": ".join(map(str, filter(None, (error.filename, error.strerror))))
                click.echo(printable(f"Error: cannot read or write: {cause}"), err=True)
            raise SystemExit(1) from None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ConfigError as error:
            raise _WrongConfig(printable(str(error))) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="acl-lineage-pipeline")
def main() -> None:
    """Ship a duckdb-acl node's lineage and role tags to data catalogs.

    Exit 0: all is well. 1: something was invalid, rejected or lost. 2: a wrong call or config.
    """
