// Tracks which elements of the page hold edits that are not saved.

const checksByNode = new WeakMap();

/** While `node` is in the document and `hasEdits()` is true, leaving the page asks first. */
export function trackEdits(node, hasEdits) {
  checksByNode.set(node, hasEdits);
  node.dataset.tracksEdits = "";
  return node;
}

/** @param {ParentNode} root */
export function hasUnsavedEdits(root = document) {
  return [...root.querySelectorAll("[data-tracks-edits]")].some((node) =>
    checksByNode.get(node)?.(),
  );
}

/** @param {ParentNode} root */
export function discardEdits(root = document) {
  for (const node of root.querySelectorAll("[data-tracks-edits]")) checksByNode.delete(node);
}
