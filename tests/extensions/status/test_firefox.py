"""A smoke test of every view in Firefox."""

import pytest

from tests.support import sample_rows

from .firefox import running_firefox
from .service import serving

pytestmark = pytest.mark.peers

ENTER, ESCAPE = "\ue007", "\ue00c"


async def test_every_view_works_in_firefox(tmp_path):
    async with running_firefox(tmp_path / "profile") as firefox:
        with serving(tmp_path) as service:
            service.send(sample_rows())
            await firefox.open(service.url)
            assert await firefox.texts(".count b") == ["22", "22"]
            for view, selector, words in [
                ("tail", "summary code", "shop.main.orders"),
                ("access", ".grid .chip", "visible"),
                ("roles", ".rows .chip", "ssn: masked"),
                ("exposures", ".finding .chip", "masked for analyst"),
                ("changes", ".rows .chip", "revoked"),
                ("lineage", ".field .chip", "exposed to analyst"),
            ]:
                await firefox.open(f"{service.url}/#{view}")
                assert words in await firefox.texts(f".{view} {selector}")
            await firefox.evaluate("document.querySelector('[type=search]').focus()")
            await firefox.type(f"profiles.tax_id{ENTER}")
            assert await firefox.texts(".field.lit code") == ["ssn", "ssn", "tax_id", "tax_id"]
            await firefox.texts("path.lit", count=3)
            await firefox.type(ESCAPE)
            await firefox.texts(".graph:not(.lighting)")
            assert firefox.errors == []
        await firefox.texts("#stale")
