"""The official SDK's client, for tests that are not async."""

import contextlib
import subprocess

from anyio.from_thread import start_blocking_portal
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

from tests.support.site import SLOTFS


class Client:
    def __init__(self, portal, session):
        self._portal, self._session = portal, session
        self.instructions = portal.call(session.initialize).instructions
        self.tools = {tool.name: tool for tool in portal.call(session.list_tools).tools}

    def _call(self, tool, arguments, is_error):
        result = self._portal.call(self._session.call_tool, tool, arguments)
        (content,) = result.content
        assert result.is_error == is_error, content.text
        return content.text

    def ok(self, tool, **arguments):
        return self._call(tool, arguments, False)

    def error(self, tool, **arguments):
        return self._call(tool, arguments, True)


@contextlib.contextmanager
def connected(site, *arguments):
    server = StdioServerParameters(command=SLOTFS, args=list(arguments), env=site.env, cwd=site.work)
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(stdio_client(server, errlog=subprocess.DEVNULL)) as streams,
        portal.wrap_async_context_manager(ClientSession(*streams)) as session,
    ):
        yield Client(portal, session)
