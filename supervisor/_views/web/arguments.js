// A call's arguments, for a person who must answer for them. They are never parsed into values and written out again,
// which would round a large number. Only the layout changes.

/** What has no glyph, could pass for a space, or reorders the text around it. */
const UNSEEN = /((?:(?![ \n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]){1,1000})/u;
/** What may run from right to left. Each stretch is set apart, so that it draws no quote or number into its own order. */
const OTHER_SCRIPTS = /([^\0-\u058f]+(?: [^\0-\u058f]+)*)/;
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[ \t\r\n]+|[{}[\],:]|[^"{}[\],: \t\r\n]+/g;
/** Past this many elements a page grows slow, so the rest is plain text. */
const MOST_PIECES = 20_000;
const DEEPEST_INDENT = 12;

const escaped = (text) => text.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** Returns the tokens of valid JSON, and null for any other text. */
function jsonTokens(text) {
  try {
    JSON.parse(text);
    return text.match(JSON_TOKEN);
  } catch {
    return null;
  }
}

/** The same JSON with its escaped letters written out, or null if it has none. Some models escape all but ASCII. */
function withLetters(text) {
  const letter = (escape, code) => (code && (parseInt(code, 16) > 0x9f || /\w/.test(JSON.parse(`"${escape}"`))) ? JSON.parse(`"${escape}"`) : escape);
  const read = text.replace(/\\(?:u([0-9a-fA-F]{4})|.)/g, letter);
  return read === text ? null : read;
}

/** Returns the `element` that shows the arguments, and `cautions` about what a reader could miss in it. */
function exactArguments(text, label = "Arguments") {
  const element = h("pre.data.arguments", { dir: "ltr", tabindex: 0, role: "group", "aria-label": label });
  const tokens = jsonTokens(text);
  let [pieces, unseen, plain] = [0, 0, ""];
  const flush = () => (plain && element.append(plain), (plain = ""));
  const add = (content, make) => (make && pieces++ < MOST_PIECES ? (flush(), element.append(make(content))) : (plain += content));

  function addText(given) {
    given.split(UNSEEN).forEach((part, at) => {
      if (at % 2) {
        unseen += [...part].length;
        return add(escaped(part), (code) => h("mark", code));
      }
      // A line of a file or a script ends where it would. The \n stays, so the break itself says nothing.
      for (const line of part.match(/(?:[^\\]+|\\[^n])*(?:\\n|\\$|$)/g).filter(Boolean)) {
        line.split(OTHER_SCRIPTS).forEach((words, at) => add(words, at % 2 && ((letters) => h("bdi", letters))));
        if (line.endsWith("\\n")) add("", () => h("br"));
      }
    });
  }

  function addLine(depth) {
    add("", () => h("br"));
    add("", () => {
      const indent = h("span");
      indent.style.paddingLeft = `${2 * Math.min(depth, DEEPEST_INDENT)}ch`;
      return indent;
    });
  }

  let [depth, before] = [0, ""];
  for (const token of tokens ?? []) {
    if (/^[ \t\r\n]/.test(token)) {
      // Blank lines between two values could push the second out of sight.
      add(token, token !== " " && ((blank) => Object.assign(h("span", { hidden: true }), { textContent: blank })));
      continue;
    }
    const [follows, closes] = [before === "{" || before === "[", token === "}" || token === "]"];
    depth += follows - closes;
    if (before === "," || follows !== closes) addLine(depth);
    if (token[0] === '"') addText(token);
    else add(token);
    before = token;
  }
  if (!tokens) addText(text);
  flush();

  const cautions = [
    unseen > 0 && `${count(unseen, "invisible character")} ${unseen === 1 ? "is" : "are"} spelled out, as in \\u200b.`,
    text.includes("[hidden]") && "[hidden] may stand for one of the server's secrets. The call would get the secret itself.",
  ];
  return { element, cautions: cautions.filter(Boolean) };
}
