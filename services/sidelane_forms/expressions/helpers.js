// The helpers that need no I/O.

// Escapes `text` for use in a regular expression, also inside a character class.
function escapeRegex(text) {
  const toHexEscape = (character) => "\\x" + character.charCodeAt(0).toString(16).padStart(2, "0");
  return text.replace(/[^\w\x80-\uffff]/g, toHexEscape);
}

class fnArray extends Array {
  sortBy(...keys) {
    return fnArray.from(this).sort((a, b) => {
      for (const key of keys) {
        const [name, sign] = key.startsWith("-") ? [key.slice(1), -1] : [key, 1];
        if (a[name] < b[name]) return -sign;
        if (a[name] > b[name]) return sign;
      }
      return 0;
    });
  }

  distinctBy(...keys) {
    const seen = new Set();
    return this.filter((row) => {
      const identity = JSON.stringify(keys.map((key) => row[key]));
      return !seen.has(identity) && seen.add(identity);
    });
  }

  filterBy(patterns) {
    const toRegex = (pattern) => `^${String(pattern).split("*").map(escapeRegex).join("[^]*")}$`;
    const entries = Object.entries(patterns).map(([key, pattern]) => [key, toRegex(pattern)]);
    return this.regexBy(Object.fromEntries(entries));
  }

  regexBy(patterns) {
    const tests = Object.entries(patterns).map(([key, pattern]) => [key, new RegExp(pattern)]);
    const isMatch = (value, regex) => value != null && String(value).search(regex) >= 0;
    return this.filter((row) => tests.every(([key, regex]) => isMatch(row[key], regex)));
  }

  selectAttr(names) {
    const pairs = Object.entries(names);
    return this.map((row) => Object.fromEntries(pairs.map(([to, from]) => [to, row[from]])));
  }
}

function fnGetNumberedName(names, pattern, fallback, fillgap = false) {
  const parts = /^([^#]*)(#+)([^]*)$/.exec(pattern);
  if (!parts || !Array.isArray(names)) return fallback;
  const [, head, digits, tail] = parts;
  const regex = new RegExp(`^${escapeRegex(head)}(\\d{${digits.length}})${escapeRegex(tail)}$`);
  const used = new Set(names.flatMap((name) => regex.exec(name)?.[1] ?? []).map(Number));
  if (!used.size) return fallback;
  const sorted = [...used].sort((a, b) => a - b);
  const last = fillgap ? sorted.find((number) => !used.has(number + 1)) : sorted.at(-1);
  return head + String(last + 1).padStart(digits.length, "0") + tail;
}

function getNumberedNameStrict(names, ...rest) {
  if (!Array.isArray(names)) throw new TypeError("fnGetNumberedName needs an array of names");
  return fnGetNumberedName(names, ...rest);
}

function fnToTable(rows, options = {}) {
  const { tableClass = "", escapeHtml = true, emptyCell = "", includeHeader = true } = options;
  const entities = { "&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&#39;" };
  const escape = (text) => text.replace(/[&<>"']/g, (character) => entities[character]);
  const renderCell = (tag, value) => {
    const text = typeof value === "object" ? JSON.stringify(value) : String(value);
    return `<${tag}>${escapeHtml ? escape(text) : text}</${tag}>`;
  };
  const keys = [...new Set(rows.flatMap((row) => Object.keys(row)))];
  const renderRow = (tag, values) =>
    `<tr>${values.map((value) => renderCell(tag, value)).join("")}</tr>`;
  const head = includeHeader ? `<thead>${renderRow("th", keys)}</thead>` : "";
  const body = rows
    .map((row) => renderRow("td", keys.map((key) => row[key] ?? emptyCell)))
    .join("");
  const attribute = tableClass ? ` class="${escape(tableClass)}"` : "";
  return `<table${attribute}>${head}<tbody>${body}</tbody></table>`;
}

function fnCidr(ip, mask) {
  const toNumber = (address) => {
    const bytes = /^\d+(\.\d+){3}$/.test(address) ? address.split(".").map(Number) : [256];
    if (bytes.some((byte) => byte > 255)) throw new TypeError("fnCidr needs an IPv4 address");
    return bytes.reduce((sum, byte) => sum * 256 + byte);
  };
  const toAddress = (number) => [24, 16, 8, 0].map((shift) => (number >>> shift) & 255).join(".");
  if (mask === undefined) [ip, mask] = ip.split("/");
  const length = /^\d+$/.test(mask) ? 2 ** (32 - mask) : 2 ** 32 - toNumber(mask);
  const hostBits = 32 - Math.clz32(length - 1);
  if (2 ** hostBits !== length) throw new TypeError("fnCidr needs a netmask or a prefix length");
  const network = toNumber(ip) - (toNumber(ip) % length);
  // Networks of one or two addresses reserve none.
  const reserved = length > 2 ? 1 : 0;
  return {
    networkAddress: toAddress(network),
    firstAddress: toAddress(network + reserved),
    lastAddress: toAddress(network + length - 1 - reserved),
    broadcastAddress: toAddress(network + length - 1),
    subnetMask: toAddress(2 ** 32 - length),
    subnetMaskLength: 32 - hostBits,
    numHosts: length - 2 * reserved,
    length,
    contains: (other) => toNumber(other) >= network && toNumber(other) < network + length,
  };
}
