"""Starts Firefox for Playwright, and relays the WebDriver BiDi messages between the two.

Playwright sets the colour scheme of every new context, with a command that Firefox 157 does not
have yet. The relay answers that one command itself, so a test cannot choose the scheme in Firefox.
"""

import asyncio
import re
import socket
import sys

from aiohttp import ClientSession, web

_MISSING = "emulation.setMediaFeaturesOverride"


async def main(command):
    firefox = await asyncio.create_subprocess_exec(*command, stderr=asyncio.subprocess.PIPE)
    async for line in firefox.stderr:
        if announced := re.search(r"BiDi listening on (\S+)", line.decode()):
            break
        print(line.decode(), end="", file=sys.stderr, flush=True)

    async def relay(request):
        playwright = web.WebSocketResponse(max_msg_size=0)
        await playwright.prepare(request)
        address = announced[1] + request.path
        async with ClientSession() as client, client.ws_connect(address, max_msg_size=0) as browser:

            async def answers():
                async for message in browser:
                    await playwright.send_str(message.data)

            answering = asyncio.create_task(answers())
            async for message in playwright:
                if (asked := message.json())["method"] == _MISSING:
                    await playwright.send_json({"type": "success", "id": asked["id"], "result": {}})
                else:
                    await browser.send_str(message.data)
            answering.cancel()
        return playwright

    await (runner := web.ServerRunner(web.Server(relay))).setup()
    listener = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, listener).start()
    print(f"WebDriver BiDi listening on ws://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    await firefox.communicate()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
