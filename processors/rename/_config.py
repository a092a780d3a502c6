from typing import Literal

import attrs

from acl_lineage_pipeline.settings import setting


@attrs.frozen(kw_only=True)
class RenameRule:
    """A pattern of a namespace and a name, and what they become."""

    namespace: str = setting("*", doc="The namespace to match; `*` is any text.")
    name: str = setting("*", doc="The name to match; `*` is any text.")
    to_namespace: str | None = setting(
        None, doc="The new namespace. Each `*` is what that `*` of `namespace` matched."
    )
    to_name: str | None = setting(
        None, doc="The new name. Each `*` is what that `*` of `name` matched."
    )
    to_case: Literal["lower", "upper"] | None = setting(None, doc="The case of the new name.")

    def __attrs_post_init__(self) -> None:
        if (self.to_namespace, self.to_name, self.to_case) == (None, None, None):
            raise ValueError("a rule needs `to_namespace`, `to_name` or `to_case`")
        for key, old, new in (
            ("namespace", self.namespace, self.to_namespace),
            ("name", self.name, self.to_name),
        ):
            if new is not None and not new.strip():
                raise ValueError(f"`to_{key}` is empty")
            if new is not None and new.count("*") > old.count("*"):
                raise ValueError(f"`to_{key}` has more `*` than `{key}`")


@attrs.frozen(kw_only=True)
class RenameConfig:
    datasets: tuple[RenameRule, ...] = setting(
        (), doc="Rules for datasets and symlinks. The first that matches is used."
    )
    jobs: tuple[RenameRule, ...] = setting(
        (), doc="Rules for jobs and their parents. The first that matches is used."
    )
