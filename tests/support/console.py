"""The console of a Marram in this process, and a visitor who reads it with no browser."""

import html
import re
import socket
import ssl

import httpx

from marram.web.admin.actions import AdminContext
from marram.web.console.mount import Console
from marram.web.http import listen
from tests.support.cloud import REGION, server_tls

MARKUP = '<img src=x onerror="alert(1)">'


class ServedConsole:
    def __init__(self, cloud):
        self.cloud = cloud
        self._visitors = []
        sock = socket.create_server(("127.0.0.1", 0))
        self.url = f"https://127.0.0.1:{sock.getsockname()[1]}"
        parts = cloud.database, cloud.blobs, cloud.cache, cloud.queues, cloud.observer
        handler = Console(AdminContext(*parts), cloud.api)
        self._listener = cloud.call(listen(sock, handler, tls=server_tls()))

    def stranger(self):
        self._visitors.append(Visitor(self.url, self.cloud.ca_bundle))
        return self._visitors[-1]

    def visitor(self, user=None):
        """Signed in as the operator, or with a key as IAM returns it."""
        own = self.cloud.credentials
        user = user or {"AccessKeyId": own.access_key_id, "SecretAccessKey": own.secret_access_key}
        visitor = self.stranger()
        answer = visitor.sign_in(user["AccessKeyId"], user["SecretAccessKey"])
        assert answer.status_code == 303, words(answer)
        return visitor

    def link(self, credentials=None):
        url = self.cloud.admin("CreateConsoleLink", credentials)["url"]
        return self.url + httpx.URL(url).path

    def close(self):
        for visitor in self._visitors:
            visitor.http.close()
        self.cloud.read(lambda _: self._listener.close())


class Listings:
    """Stands for every API server: the objects of each kind, by its plural."""

    def __init__(self):
        self.objects = {}

    async def get(self, path):
        collection, _, query = path.partition("?")
        items = self.objects.get(collection.rpartition("/")[2], [])
        limit = int(query.partition("limit=")[2] or len(items))
        more = {"continue": "more"} if items[limit:] else {}
        return {"apiVersion": "v1", "kind": "List", "metadata": more, "items": items[:limit]}

    async def close(self):
        pass


class Visitor:
    """A path with no slash before it is in the default region. Redirects are not followed."""

    def __init__(self, url, ca_bundle):
        tls = ssl.create_default_context(cafile=ca_bundle)
        self.http = httpx.Client(base_url=url, verify=tls, trust_env=False, timeout=60)

    def get(self, path):
        return self.http.get(_whole(path))

    def read(self, path, status=200):
        """The words of a page."""
        answer = self.get(path)
        assert answer.status_code == status, words(answer)
        return words(answer)

    def post(self, path, /, **fields):
        return self.http.post(_whole(path), data={"csrf": self.csrf(), **fields})

    def csrf(self):
        return re.search(r'name="csrf" value="(\w+)"', self.get("/sign-in").text)[1]

    def sign_in(self, key, secret):
        return self.post("/sign-in", key=key, secret=secret)


def words(answer):
    """What its <main> says, with one space between any two words or elements."""
    main = answer.text.partition("<main")[2].partition(">")[2] or answer.text
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", main)).split())


def _whole(path):
    return path if path.startswith(("/", "https:")) else f"/{REGION}/{path}"


def pages_of(visitor, path):
    """Each page of a list, by its links to the next."""
    query = ""
    while query is not None:
        yield (answer := visitor.get(path + query))
        link = re.search(r'href="([^"]*)"[^>]* rel="next"', answer.text)
        query = link and html.unescape(link[1])
