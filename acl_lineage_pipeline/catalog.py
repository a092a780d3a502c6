"""The embedded catalog: writing its file, asking it, and the types of its answers."""

from ._catalog.exposure.findings import ExposureReport
from ._catalog.exposure.policy import Accept, Policy, Protect
from ._catalog.reader import Catalog
from ._catalog.results import (
    Accepted,
    Access,
    Change,
    ExposedField,
    Exposure,
    Gap,
    Hop,
    Lineage,
    Neighbour,
    Page,
    Place,
    PolicyNotice,
    Reader,
    Step,
    Unchecked,
    Unjoined,
)
from ._catalog.writer import CatalogWriter

__all__ = [
    "Accept",
    "Accepted",
    "Access",
    "Catalog",
    "CatalogWriter",
    "Change",
    "ExposedField",
    "Exposure",
    "ExposureReport",
    "Gap",
    "Hop",
    "Lineage",
    "Neighbour",
    "Page",
    "Place",
    "Policy",
    "PolicyNotice",
    "Protect",
    "Reader",
    "Step",
    "Unchecked",
    "Unjoined",
]
