"""The limit: aiohttp alone, posting bytes that are ready.

python -m benchmarks.bare URL COUNT
"""

import asyncio
import sys

import aiohttp
import uvloop

from acl_lineage_pipeline.openlineage import render_json
from acl_lineage_pipeline.records import decode
from benchmarks.harness import write


async def main(url, count):
    body, turns = render_json(decode(write(1))), iter(range(count))

    async def post(session):
        for _ in turns:
            async with session.post(url, data=body) as answer:
                answer.raise_for_status()

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(post(session) for _ in range(16)))


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1], int(sys.argv[2])))
