// A form's HTML can contain user input and lookup results. It is parsed in an inert document, where
// no script runs and no resource loads, and rebuilt from an allowlist of elements and attributes.

const ALLOWED_ELEMENTS = new Set(
  `a b blockquote br caption code dd del div dl dt em h1 h2 h3 h4 h5 h6 hr i li mark ol p pre s
   small span strong sub sup table tbody td tfoot th thead tr u ul`.split(/\s+/),
);
const ELEMENTS_REMOVED_WITH_CONTENT = new Set([
  "script",
  "style",
  "template",
  "noscript",
  "iframe",
  "svg",
  "math",
]);

const trustedTypesPolicy = globalThis.trustedTypes?.createPolicy("inert", {
  createHTML: (text) => text,
});

export function sanitizeHtml(text) {
  const parsedDocument = new DOMParser().parseFromString(
    trustedTypesPolicy?.createHTML(text) ?? text,
    "text/html",
  );
  return sanitizeChildren(parsedDocument.body);
}

function sanitizeChildren(parent) {
  return Array.from(parent.childNodes).flatMap(sanitizeNode);
}

function sanitizeNode(node) {
  if (node.nodeType === Node.TEXT_NODE) return [node.data];
  if (node.nodeType !== Node.ELEMENT_NODE || ELEMENTS_REMOVED_WITH_CONTENT.has(node.localName))
    return [];
  if (!ALLOWED_ELEMENTS.has(node.localName)) return sanitizeChildren(node);
  const sanitizedElement = document.createElement(node.localName);
  if (node.matches("td, th"))
    Object.assign(sanitizedElement, { colSpan: node.colSpan, rowSpan: node.rowSpan });
  if (node.matches("a") && /^(https?:\/\/|mailto:)/i.test(node.getAttribute("href"))) {
    Object.assign(sanitizedElement, {
      href: node.getAttribute("href"),
      target: "_blank",
      rel: "noreferrer",
    });
  }
  sanitizedElement.append(...sanitizeChildren(node));
  return [sanitizedElement];
}
