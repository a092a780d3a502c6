from typing import Literal

import attrs

from acl_lineage_pipeline._formats.reading import EventSettings
from acl_lineage_pipeline.settings import Duration, setting


@attrs.frozen(kw_only=True)
class FileLogConfig(EventSettings):
    include: tuple[str, ...] = setting(
        doc="Globs of the files to read; `**` is any depth.", validator=attrs.validators.min_len(1)
    )
    exclude: tuple[str, ...] = setting((), doc="Globs of files to leave alone.")
    start_at: Literal["beginning", "end"] = setting(
        "beginning", doc="`end` passes over what the files hold at the very first start."
    )
    poll_interval: Duration = setting(0.2, doc="Between looks at the files.", minimum=0.001)
    storage: str | None = setting(
        None, doc="Optional: offsets are stored whenever the service has a `file_storage`."
    )
