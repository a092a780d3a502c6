"""Cuts credentials from every part of a payload that can hold an address, with no processor."""

from typing import TypeVar

import attrs

from ...facts import Dataset, DatasetDetails, Job, JobDetails, Parent, Symlink, Tag
from ..connection_strings import clean_name, clean_namespace, clean_prose, may_hold_secret
from .payload import Payload

Details = TypeVar("Details", DatasetDetails, JobDetails)


def without_credentials(datasets: tuple[Dataset, ...]) -> tuple[Dataset, ...]:
    """Cut credentials from names, tags and details. Return the same tuple if it had none."""
    for dataset in datasets:
        text = dataset.namespace + dataset.name
        if dataset.tags:
            text += "".join([tag.value for tag in dataset.tags])
        if dataset.symlinks:
            text += "".join([link.namespace + link.name for link in dataset.symlinks])
        if dataset.details or may_hold_secret(text):
            cleaned = tuple(map(_dataset, datasets))
            return datasets if cleaned == datasets else cleaned
    return datasets


def cut_credentials_of_jobs(payload: Payload) -> bool:
    """Cut credentials from the job, its details and its parents. Return whether they had any."""
    before = payload.job, payload.parent, payload.root_parent, payload.job_details
    if (job := payload.job) and may_hold_secret(job.namespace + job.name):
        payload.job = Job(clean_namespace(job.namespace), clean_name(job.name))
    if payload.parent:
        payload.parent = _parent(payload.parent)
    if payload.root_parent:
        payload.root_parent = _parent(payload.root_parent)
    if payload.job_details:
        payload.job_details = _job_details(payload.job_details)
    return before != (payload.job, payload.parent, payload.root_parent, payload.job_details)


def _dataset(dataset: Dataset) -> Dataset:
    namespace, name = clean_namespace(dataset.namespace), dataset.name
    # A virtual name is an identifier, which may hold `?` and `=` in its own right.
    if dataset.physical or "://" in name:
        name = clean_name(name)
    links = tuple([_symlink(link) for link in dataset.symlinks])
    tags = tuple([_tag(t) if may_hold_secret(t.value) else t for t in dataset.tags])
    details = dataset.details and _dataset_details(dataset.details)
    old = dataset.namespace, dataset.name, dataset.symlinks, dataset.tags, dataset.details
    if (namespace, name, links, tags, details) == old:
        return dataset
    return attrs.evolve(
        dataset, namespace=namespace, name=name, symlinks=links, tags=tags, details=details
    )


def _symlink(link: Symlink) -> Symlink:
    if not may_hold_secret(link.namespace + link.name):
        return link
    return Symlink(clean_namespace(link.namespace), clean_name(link.name), link.type)


def _tag(tag: Tag) -> Tag:
    return Tag(tag.key, clean_prose(tag.value), tag.field)


def _parent(parent: Parent) -> Parent:
    if not may_hold_secret(parent.namespace + parent.job):
        return parent
    return Parent(clean_namespace(parent.namespace), clean_name(parent.job), parent.run_id)


def _dataset_details(details: DatasetDetails) -> DatasetDetails:
    columns = tuple([(path, clean_prose(text)) for path, text in details.column_descriptions])
    if columns != details.column_descriptions:
        details = attrs.evolve(details, column_descriptions=columns)
    return _with_clean_description(details)


def _job_details(details: JobDetails) -> JobDetails:
    if (source := details.source) and may_hold_secret(source.url + source.repository + source.path):
        url, repository, path = map(clean_name, (source.url, source.repository, source.path))
        source = attrs.evolve(source, url=url, repository=repository, path=path)
        details = attrs.evolve(details, source=source)
    return _with_clean_description(details)


def _with_clean_description(details: Details) -> Details:
    if details.description and (text := clean_prose(details.description)) != details.description:
        return attrs.evolve(details, description=text)
    return details
