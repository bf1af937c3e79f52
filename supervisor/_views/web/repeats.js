// Highlighting text that has been written before. This is for the eye; the monitors have their own measures.

const SHINGLE = 24;
const SHORTEST_SPAN = 36;

/** The [start, end) spans of `text` that repeat its own past, or one of `earlier`, apart from digits. */
function repeatedSpans(text, earlier) {
  const masked = (each) => each.replace(/\d/g, "0");
  const own = masked(text);
  if (own.trim() && earlier.some((each) => masked(each).trim() === own.trim())) return [[0, text.length]];
  const seen = new Set();
  for (const other of earlier.map(masked)) {
    for (let at = 0; at + SHINGLE <= other.length; at++) seen.add(other.slice(at, at + SHINGLE));
  }
  const spans = [];
  for (let at = 0; at + SHINGLE <= own.length; at++) {
    const shingle = own.slice(at, at + SHINGLE);
    if (!seen.has(shingle)) seen.add(shingle);
    else if (spans.at(-1)?.[1] >= at) spans.at(-1)[1] = at + SHINGLE;
    else spans.push([at, at + SHINGLE]);
  }
  const wholeCharacter = (at) => (/[\udc00-\udfff]/.test(text[at] ?? "") ? at - 1 : at);
  const afterStop = (at) => at + (/^[.!?]*\s+/.exec(text.slice(at, at + 4))?.[0].length ?? 0);
  return spans.filter(([start, end]) => end - start >= SHORTEST_SPAN).map(([start, end]) => [afterStop(start), end].map(wholeCharacter));
}

function highlighted(text, earlier = []) {
  const pieces = [];
  let done = 0;
  for (const [start, end] of repeatedSpans(text, earlier)) {
    pieces.push(text.slice(done, start), h("mark", text.slice(start, end)));
    done = end;
  }
  return [...pieces, text.slice(done)];
}

/** A short stretch around the longest repeat. */
function repeatExcerpt(text, earlier, chars) {
  const spans = repeatedSpans(text, earlier);
  if (!spans.length) return excerpt(text.slice(-chars), chars);
  const [start, end] = spans.reduce((a, b) => (b[1] - b[0] > a[1] - a[0] ? b : a));
  const lead = text.slice(Math.max(start - chars / 3, 0), start).replace(/\s+/g, " ");
  return [start > chars / 3 ? `…${lead.replace(/^\S{0,20} /, "")}` : lead, h("mark", excerpt(text.slice(start, end), chars - lead.length))];
}
