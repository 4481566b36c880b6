"""The console as a browser without scripts sees it."""

from html.parser import HTMLParser

import httpx


class Page(HTMLParser):
    def __init__(self, response):
        super().__init__()
        self.status, self.headers, self.url = response.status_code, response.headers, response.url
        self.tags, self._words = [], []
        self.feed(response.text)
        self.text = " ".join("".join(self._words).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self._words.append(data)

    def all(self, tag, attribute):
        return [found[attribute] for name, found in self.tags if name == tag and attribute in found]

    def value(self, name):
        return next(found["value"] for _, found in self.tags if found.get("name") == name)

    def rows(self, kind):
        return [id_.partition("-")[2] for id_ in self.all("tr", "id") if id_.startswith(kind)]

    def next_page(self):
        links = (found["href"] for _, found in self.tags if found.get("rel") == "next")
        return next(links, "").removeprefix("/console")


class Browser:
    def __init__(self, url, transport=None):
        self.http = httpx.Client(
            base_url=url, follow_redirects=True, trust_env=False, timeout=30, transport=transport
        )
        self.origin, self.csrf = url, self.get("/sign-in").value("csrf")

    def get(self, path, **options):
        return Page(self.http.get(f"/console{path}", **options))

    def post(self, path, origin=None, **form):
        headers = {"origin": origin or self.origin}
        return Page(self.http.post(f"/console{path}", data={"csrf": self.csrf} | form, headers=headers))

    def sign_in(self, key, **form):
        page = self.post("/sign-in", key=key, **form)
        self.csrf = page.value("csrf")
        return page


def signed_in(rig):
    browser = Browser("http://api.test", httpx.MockTransport(rig.inbound))
    browser.sign_in(rig.keys["operator"])
    return browser
