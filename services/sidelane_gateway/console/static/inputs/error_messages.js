// Rewrites the API's validation messages for display next to an input.

const PATTERN_MISMATCH = /String should match pattern '(.*)'\.$/;
const NAME_PATTERN = /^\^\(?\[(A-Z)?a-z0-9\]\[(?:A-Z)?a-z0-9([_.-]*)\]\{0,(\d+)\}(?:\)\?)?\$$/;
const API_HINT = / GET \/\S+ lists them\./;

/** If `isAtInput`, the message is displayed at the input for `path`, so it need not name `path`. */
export function formatFieldError({ field, path = field, message }, isAtInput) {
  const text = message
    .replace(API_HINT, "")
    .replace(PATTERN_MISMATCH, (_, pattern) => describePattern(pattern));
  if (!isAtInput || !path) return text;
  if (text.startsWith(`${path}: `)) {
    const reason = text
      .slice(path.length + 2)
      .replace(/^(Input|String|List) should/, "This should");
    return reason[0].toUpperCase() + reason.slice(1);
  }
  // A plain word, as in "name is required", is already readable.
  return /[._]/.test(path) && text.startsWith(`${path} `) ? `This${text.slice(path.length)}` : text;
}

function describePattern(pattern) {
  const [, upperCaseRange, punctuation, maxTailLength] = NAME_PATTERN.exec(pattern) ?? [];
  if (!maxTailLength) return "This has a character or a format that is not allowed.";
  const letters = upperCaseRange ? "letters" : "lower-case letters";
  const allowed = [letters, "digits", ...[...punctuation].map((character) => `"${character}"`)];
  const allowedText = new Intl.ListFormat("en-GB").format(allowed);
  return `Use at most ${Number(maxTailLength) + 1} ${allowedText}, and start with a letter or a digit.`;
}
