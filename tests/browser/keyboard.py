"""Checks that a page and its dialogs are usable with the keyboard alone."""

from playwright.sync_api import expect

# A date input has a tab stop for each of its parts.
_MAX_TAB_STOPS_PER_CONTROL = 8
_RECORD_POINTER_LISTENERS = """
window.pointerTargets = new WeakSet();
const { addEventListener: addListener } = EventTarget.prototype;
Element.prototype.addEventListener = function (type, ...rest) {
  if (/click|^mouse|^pointer|^touch|^drag/.test(type)) pointerTargets.add(this);
  return addListener.call(this, type, ...rest);
};"""
_START_TAB_RECORDER = """(root) => {
  const selector = "a, button, input, select, textarea, summary, [tabindex='0']";
  const queryVisible = (query) => [...root.querySelectorAll(query)].filter(
    (node) => node.checkVisibility({ visibilityProperty: true }) && !node.closest("[inert]"));
  // A radio group has one tab stop.
  const getKey = (node) => (node.type === "radio" && node.name) || node;
  const controls = queryVisible(selector).filter((node) => !node.matches(":disabled"));
  const mouseOnlyNodes = queryVisible("*").filter((node) =>
    (pointerTargets.has(node) || getComputedStyle(node).cursor === "pointer") &&
    !node.closest(`${selector}, label`) && !node.querySelector(selector));
  const [focusedKeys, outlinedKeys] = [new Set(), new Set()];
  let escapedNode;
  const recordFocus = () => {
    const node = document.activeElement;
    const { outlineStyle, outlineWidth } = getComputedStyle(node);
    focusedKeys.add(getKey(node));
    if (outlineStyle !== "none" && parseFloat(outlineWidth) > 0) outlinedKeys.add(getKey(node));
    // The body is active while the browser's own controls have the focus.
    if (root.localName === "dialog" && node !== document.body && !root.contains(node))
      escapedNode = node;
  };
  document.onkeyup = recordFocus;
  // A page's heading has the initial focus, and its back link precedes it.
  if (root.localName !== "dialog") Object.assign(root, { tabIndex: -1 }).focus();
  const listUnfocused = () =>
    controls.filter((node) => node.isConnected && !focusedKeys.has(getKey(node)));
  const formatProblems = (text, nodes) =>
    nodes.map((node) => `${text}: ${node.outerHTML.slice(0, 200)}`);
  return {
    countUnfocused: () => listUnfocused().length,
    listProblems: () => [
      ...formatProblems("Not reachable with Tab", listUnfocused()),
      ...formatProblems("No focus indicator", controls.filter(
        (node) => focusedKeys.has(getKey(node)) && !outlinedKeys.has(getKey(node)))),
      ...formatProblems("Clickable only with a mouse", mouseOnlyNodes),
      ...formatProblems("Focused outside the dialog", escapedNode ? [escapedNode] : []),
    ],
  };
}"""


def record_pointer_listeners(page):
    """Make `page` record which elements have pointer listeners. Call it before navigation."""
    page.add_init_script(_RECORD_POINTER_LISTENERS)
    return page


def assert_keyboard_operable(container):
    """Assert that Tab focuses and outlines each control in `container`, and none needs a mouse."""
    recorder = container.evaluate_handle(_START_TAB_RECORDER)

    def count_unfocused():
        return recorder.evaluate("(recorder) => recorder.countUnfocused()")

    remaining_presses = count_unfocused() * _MAX_TAB_STOPS_PER_CONTROL
    while remaining_presses > 0 and (unfocused_count := count_unfocused()):
        for _ in range(unfocused_count):
            container.page.keyboard.press("Tab")
        remaining_presses -= unfocused_count
    problems = recorder.evaluate("(recorder) => recorder.listProblems()")
    assert not problems, "\n".join(problems)


def assert_dialog_manages_focus(opener, check_dialog):
    """Assert that the dialog of the button `opener` takes the focus, traps it and returns it."""
    page = opener.page
    opener.press("Enter")
    dialog = page.get_by_role("dialog")
    expect(dialog.locator(":focus")).to_have_count(1)
    # The control that has the initial focus is reached last, so Tab makes a full cycle.
    assert_keyboard_operable(dialog)
    check_dialog(page)
    page.keyboard.press("Escape")
    expect(dialog).to_have_count(0)
    expect(opener).to_be_focused()
