import re

import pytest
from fastapi.testclient import TestClient

from edgeref.contest.accounts import add_account
from edgeref.contest.server.app import create_app
from tests.contest.scenery import make_contest


class Browser(TestClient):
    def csrf(self, address):
        return re.search(r'name="csrf" value="(\w+)"', self.get(address).text)[1]

    def send_form(self, address, shown_at="/submissions", files=None, **fields):
        return self.post(address, data={"csrf": self.csrf(shown_at), **fields}, files=files)


@pytest.fixture
def contest(tmp_path):
    with make_contest(tmp_path) as opened:
        yield opened


@pytest.fixture
def visit(contest):
    """A browser, signed in to a new account where a name is given."""

    def browser(name=None, role="team"):
        client = Browser(create_app(contest))
        if name:
            client.send_form("/sign-in", "/sign-in", token=add_account(contest, role, name))
        return client

    return browser
