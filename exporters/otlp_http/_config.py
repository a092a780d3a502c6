from typing import ClassVar, Literal

import attrs

from acl_lineage_pipeline.http import HttpExporterConfig, base_url
from acl_lineage_pipeline.settings import setting


@attrs.frozen(kw_only=True)
class OtlpHttpConfig(HttpExporterConfig):
    openlineage_defaults: ClassVar[bool] = False

    endpoint: str = setting(doc="The base URL, such as http://localhost:4318.", validator=base_url)
    path: str = setting("v1/logs", doc="Below `endpoint`.")
    encoding: Literal["proto", "json"] = setting("proto", doc="Of requests.")
    compression: Literal["gzip", "zstd", "none"] = setting("gzip", doc="Of requests.")
