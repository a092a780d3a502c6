"""How a receiver says that it missed facts, so that the catalog's history can say so too."""

from ..component import Context


def report_gap(context: Context, since_ns: int | None, until_ns: int, reason: str) -> None:
    """Tell every running catalog that facts made between these two times were lost.

    `since_ns` is `None` where the receiver cannot tell when the loss began; a catalog then takes
    the time of the last fact that it has from before `until_ns`.
    """
    for exporter in getattr(context.host, "exporters", {}).values():
        if note_gap := getattr(getattr(exporter, "catalog", None), "note_gap", None):
            note_gap(since_ns, until_ns, f"{context.id}: {reason}")
