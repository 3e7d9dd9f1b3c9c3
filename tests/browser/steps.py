"""User actions on a page. Elements are located by ARIA role and label."""

import re


def click_button(container, name):
    container.get_by_role("button", name=name, exact=True).click()


def click_link(container, name):
    container.get_by_role("link", name=name, exact=True).first.click()


def get_input(container, label):
    return container.get_by_label(re.compile(f"^{re.escape(label)}$")).locator("visible=true").first


def fill_inputs(container, values):
    for label, value in values.items():
        control = get_input(container, label)
        if value is True:
            control.check()
        elif control.evaluate("(node) => node.localName") == "select":
            control.select_option(label=value)
        else:
            control.fill(value)


def add_row(page, item_name, values):
    click_button(page, f"Add {item_name}")
    fill_inputs(page.locator(".row", has=page.get_by_label(f"Remove {item_name}")).last, values)


def get_card(page, title):
    return page.locator(".card", has=page.get_by_role("heading", name=title, exact=True))
