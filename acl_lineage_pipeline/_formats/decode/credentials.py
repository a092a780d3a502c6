"""Cutting credentials and query strings out of names, which no processor has to ask for."""

import re

import attrs

from ...facts import Dataset, Job, Parent, Symlink
from .payload import Payload

_SUSPECT = re.compile(r"[@?=]").search
_AUTHORITY = re.compile(r"://([^/]*+)")
_HOST_AND_PORT = re.compile(r"(?:\[[^\]]*+\]|[^:]*+)(?::[0-9]*+)?(?:,[^:,]*+(?::[0-9]++)?)*+")
# OpenLineage names Azure storage `abfss://container@account`, where `@` follows no user.
_CONTAINER_SCHEMES = ("abfs", "abfss", "wasb", "wasbs")
# Elsewhere than on the web, a lone `?` is a wildcard.
_QUERY = re.compile(r"\?[\w.%&-]{0,128}+=")
_PROPERTIES = re.compile(r";[\w. ]{1,64}+=")
_PASSWORD = re.compile(r"(?i)(?:^|[ ;])(?:password|pwd) ?= ?(?:'(?:[^'\\]|\\.)*+'|[^ ;]*+)")


def cut_credentials(payload: Payload) -> bool:
    """Cut them from every name in `payload`. True if there were any."""
    before = payload.datasets, payload.job, payload.parent, payload.root_parent
    for dataset in payload.datasets:
        if dataset.symlinks or _SUSPECT(dataset.namespace + dataset.name):
            payload.datasets = tuple(map(_dataset, payload.datasets))
            break
    if (job := payload.job) and _SUSPECT(job.namespace + job.name):
        payload.job = Job(address(job.namespace), _url(job.name))
    if payload.parent:
        payload.parent = _parent(payload.parent)
    if payload.root_parent:
        payload.root_parent = _parent(payload.root_parent)
    return before != (payload.datasets, payload.job, payload.parent, payload.root_parent)


def address(text: str) -> str:
    """A namespace or a path, without a user, a password, a query or connection properties."""
    if not _SUSPECT(text):
        return text
    text = _url(text)
    if query := _QUERY.search(text):
        text = text[: query.start()]
    return _PASSWORD.sub("", text)


def _dataset(dataset: Dataset) -> Dataset:
    namespace, name = address(dataset.namespace), _name(dataset.name, dataset.physical)
    links = tuple(
        [
            Symlink(address(link.namespace), _name(link.name, physical=True), link.type)
            for link in dataset.symlinks
        ]
    )
    if (namespace, name, links) == (dataset.namespace, dataset.name, dataset.symlinks):
        return dataset
    return attrs.evolve(dataset, namespace=namespace, name=name, symlinks=links)


def _parent(parent: Parent) -> Parent:
    if not _SUSPECT(parent.namespace + parent.job):
        return parent
    return Parent(address(parent.namespace), _url(parent.job), parent.run_id)


def _name(name: str, physical: bool) -> str:
    """A quoted or virtual name is an identifier, which may hold `?` and `=` in its own right."""
    if physical and '"' not in name:
        return address(name)
    cut = _url(name)
    return cut + '"' if cut != name and cut.count('"') % 2 else cut


def _url(text: str) -> str:
    authority = _AUTHORITY.search(text)
    if not authority:
        return text
    scheme, rest = text[: authority.start()], text[authority.start(1) :]
    rest = rest[_end_of_user(scheme.lower(), authority[1], rest) :]
    if scheme.lower().endswith(("http", "https")):
        rest = rest.partition("?")[0]
    elif query := _QUERY.search(rest):
        rest = rest[: query.start()]
    if properties := _PROPERTIES.search(rest):
        rest = rest[: properties.start()]
    return f"{scheme}://{rest}"


def _end_of_user(scheme: str, authority: str, rest: str) -> int:
    """Where the host starts in `rest`. People do not escape `/`, `?` and `@` in a password."""
    options = _QUERY.search(authority) or _PROPERTIES.search(authority)
    if options and _HOST_AND_PORT.fullmatch(authority, 0, options.start()):
        authority = authority[: options.start()]
    user, at, _ = authority.rpartition("@")
    if at:
        is_container = scheme.endswith(_CONTAINER_SCHEMES) and ":" not in user
        return 0 if is_container else len(user) + 1
    return 0 if _HOST_AND_PORT.fullmatch(authority) else rest.find("@") + 1
