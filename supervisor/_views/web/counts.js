// How often a run made each call. It is the page's only such count, so that no two can disagree.

// A monitor counts at one moment, within its window, and skips blocked calls. These take that count out of its sentences.
const UNCOUNTED = [
  [/the same call was made \d+(?: or more)? times in a row/g, "the same call was repeated"],
  [/calls came round \d+ times/g, "calls kept coming round"],
  [/the same request got the same call \d+ times/g, "the same request kept getting the same call"],
];
const uncounted = (text) => text && UNCOUNTED.reduce((said, [counted, plain]) => said.replace(counted, plain), text);

/** A reply that was only observed ran on, and may have many more copies than the monitor had counted. */
function evidenceInWords({ evidence, enforced, monitor }) {
  const ranOn = !enforced && monitor === "stream" && /\d times/.test(evidence);
  return ranOn ? `${evidence}, by the time it was detected` : uncounted(evidence);
}

/** What `GET /api/runs/{id}/calls` gives, for a recording that the page holds. */
function countRecorded(messages) {
  const [calls, awaited] = [{}, new Map()];
  for (const message of messages) {
    for (const { id, signature } of message.calls) {
      calls[signature] ??= { positions: [], ran: 0, blocked: 0 };
      calls[signature].positions.push(message.position);
      awaited.set(id, calls[signature]);
    }
    if (awaited.has(message.call_id)) awaited.get(message.call_id)[message.by_supervisor ? "blocked" : "ran"] += 1;
    awaited.delete(message.call_id);
  }
  return Object.fromEntries(Object.entries(calls).filter(([, each]) => each.positions.length > 1));
}

function timesMade({ positions, ran, blocked, denied = 0 }) {
  const rest = positions.length - ran - blocked - denied;
  return `${whole(positions.length)} times: ${whole(ran)} ran, ${whole(blocked)} blocked${denied ? `, ${whole(denied)} denied` : ""}${rest ? `, ${whole(rest)} without a result` : ""}`;
}

function callCounts(id) {
  let [calls, readAt, suspects] = [{}, null, new Set()];
  const fill = (label) => draw(label, calls[label.dataset.signature] ? timesMade(calls[label.dataset.signature]) : "", (text) => text);
  const read = async () =>
    source.live ? (await source.json(`${source.of(id)}/calls`)).calls : countRecorded((await source.run(id, { start: 0, limit: Infinity })).messages);
  return {
    /** Count again if the run has grown, and correct the labels inside `element`. */
    async update(run, timeline, element) {
      const now = `${run.length} ${run.turns}`;
      if (timeline.interventions.length && readAt !== now) [calls, readAt] = [await read(), now];
      const inLoop = ([turn]) => timeline.interventions.some((each) => each.since <= turn && turn <= each.turn);
      const looping = new Set(timeline.turns.filter(inLoop).map(([, position]) => position));
      suspects = new Set(Object.keys(calls).filter((signature) => calls[signature].positions.some((at) => looping.has(at))));
      element.querySelectorAll("[data-signature]").forEach(fill);
    },
    label(signature) {
      const label = h("span.times", { "data-signature": signature });
      fill(label);
      return label;
    },
    /** For each of a reply's calls that was part of a loop, which time it is. */
    ordinals: ({ position, calls: made }) => made.map(({ signature }, at) => {
      if (!suspects.has(signature)) return null;
      const { positions } = calls[signature];
      const copies = made.slice(0, at).filter((each) => each.signature === signature).length;
      return positions.includes(position) ? { number: positions.indexOf(position) + copies + 1, of: positions.length } : null;
    }),
  };
}
