"""The page's own files. Its modules are served as one, which a browser loads in half the time."""

import re
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

_STATIC = Path(__file__).with_name("static")
# The only forms of `import` and `export` that the modules may use.
_IMPORT = re.compile(r'^import (\{[\w\s,]+\}) from "\./(\w+)\.js";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async function|function|const|class) (\w+))", re.MULTILINE)


def page_files() -> dict[str, Handler]:
    """By route."""
    return {
        "/": _serve(_read("index.html"), "text/html"),
        "/static/icon.svg": _serve(_read("icon.svg"), "image/svg+xml"),
        "/static/page.js": _serve(_joined("page"), "text/javascript"),
        **{f"/static/{f.name}": _serve(_read(f.name), "text/css") for f in _STATIC.glob("*.css")},
    }


def _joined(main: str) -> str:
    """A module after all that it imports, each in a block of its own."""
    blocks: dict[str, str] = {}

    def add(module: str) -> None:
        source = _read(f"{module}.js")
        for _, imported in _IMPORT.findall(source):
            if imported not in blocks:
                add(imported)
        exports = ", ".join(name for _, name in _EXPORT.findall(source))
        body = _EXPORT.sub(r"\1", _IMPORT.sub(r"const \1 = modules.\2;", source))
        blocks[module] = f"{{\n{body}modules.{module} = {{ {exports} }};\n}}\n"

    add(main)
    return "".join(["const modules = {};\n", *blocks.values()])


def _read(name: str) -> str:
    return (_STATIC / name).read_text(encoding="utf-8")


def _serve(text: str, content_type: str) -> Handler:
    async def handle(_request: web.Request) -> web.Response:
        return web.Response(text=text, content_type=content_type)

    return handle
