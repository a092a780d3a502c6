"""The web page's own files: its HTML, styles, icon and ES modules."""

from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

_STATIC = Path(__file__).with_name("static")
# Not from `mimetypes`, whose answers depend on the machine's own tables.
_CONTENT_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def page_files() -> dict[str, Handler]:
    """Return a handler for each of the page's files, by its route."""
    return {"/": _serve(_STATIC / "index.html", "text/html")} | {
        f"/static/{file.name}": _serve(file, content_type)
        for suffix, content_type in _CONTENT_TYPES.items()
        for file in _STATIC.glob(f"*{suffix}")
    }


def _serve(file: Path, content_type: str) -> Handler:
    text = file.read_text(encoding="utf-8")

    async def handle(_request: web.Request) -> web.Response:
        return web.Response(text=text, content_type=content_type)

    return handle
