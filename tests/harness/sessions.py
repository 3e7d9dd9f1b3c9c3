"""Clients that sign in as the console does."""

from tests.harness.api import assert_created
from tests.harness.forms import make_unique_name

PASSWORD = "correct horse battery"
CONSOLE_HEADERS = {"x-sidelane-console": "1"}


def create_console_client(stack):
    """Return a client without a key, which stores cookies and sends the console's header."""
    return stack.create_client(headers=CONSOLE_HEADERS)


def create_signed_in_client(stack, **credentials):
    browser = create_console_client(stack)
    response = browser.post("/auth/session", json=credentials)
    assert response.status_code == 204, response.text
    return browser


def create_password_user(admin, password=PASSWORD, **fields):
    """Create a user with `password`, and return the sign-in credentials."""
    credentials = {"username": make_unique_name("user"), "password": password}
    assert_created(admin.post("/users", json=credentials | fields))
    return credentials
