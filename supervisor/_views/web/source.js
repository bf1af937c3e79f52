// Where the data comes from: the server's API, or the blocks that a report holds.

class Refusal extends Error {
  /** `error` is the API's own object, if it sent one. */
  constructor(status, message, error) {
    super(message);
    this.error = error ?? {};
    this.status = status;
  }
}

/** Storage can be forbidden, as it often is for a local file. */
function remembered(storage, name, value) {
  try {
    if (value !== undefined) window[storage].setItem(name, value);
    return window[storage].getItem(name);
  } catch {
    return value ?? null;
  }
}

/** The parameters that have a value, as the query of an address. */
function queryOf(parameters) {
  const given = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null && value !== ""));
  return given.size ? `?${given}` : "";
}

const ANSWER_SECONDS = 30;
/** For the routes that replay stored runs. The server itself gives up after two minutes. */
const REPLAY_SECONDS = 150;
/** The event stream has a keep-alive every 5 seconds, so this is two missed. */
const SILENCE_SECONDS = 12;

function serverSource() {
  let token = remembered("sessionStorage", "supervisor-token");
  let reads = new AbortController();

  /** Make a request and `read` its response, or give up on a server that takes too long over the two. */
  async function request(path, { query = {}, body, signal }, read) {
    const late = new AbortController();
    const seconds = /^marks$|\/setting$/.test(path) ? REPLAY_SECONDS : ANSWER_SECONDS;
    const timer = setTimeout(() => late.abort(), 1000 * seconds);
    try {
      const response = await fetch(`api/${path}${queryOf(query)}`, {
        method: body ? "POST" : "GET",
        body: body && JSON.stringify(body),
        headers: { "content-type": "application/json", ...(token && { "x-supervisor-token": token }) },
        signal: AbortSignal.any([late.signal, signal].filter(Boolean)),
      });
      if (response.ok) return await read(response);
      const error = (await response.json().catch(() => null))?.error;
      throw new Refusal(response.status, error?.message ?? `the server answered ${response.status}`, error);
    } catch (error) {
      if (error instanceof Refusal) throw error;
      const silent = `the server gave no answer in ${seconds} seconds${body ? ", and may still do what you asked" : ""}`;
      throw new Refusal(0, late.signal.aborted ? silent : "the server cannot be reached");
    } finally {
      clearTimeout(timer);
    }
  }

  const send = (path, options = {}) => request(path, options, (response) => response);
  const json = (path, options = {}) => request(path, { signal: !options.body && reads.signal, ...options }, (response) => response.json());
  const of = (id) => `runs/${encodeURIComponent(id)}`;
  return {
    live: true,
    /** Whether the token may only read. It is null until `identify` has asked. */
    readOnly: null,
    async identify() {
      source.readOnly = (await json("access")).role === "reader";
    },
    send,
    json,
    of,
    /** Give up the reads of a view that has been left, so that they hold no connection. */
    dropReads() {
      reads.abort();
      reads = new AbortController();
    },
    figures: (query) => json("report", { query }),
    runs: (query) => json("runs", { query }),
    run: (id, query) => json(of(id), { query }),
    timeline: (id) => json(`${of(id)}/timeline`),
    evidence: (id, number) => json(`${of(id)}/interventions/${number}`),
    mark: (id, number, verdict) => json(`${of(id)}/interventions/${number}/mark`, { body: { verdict } }),
    async order(id, action, body = {}) {
      const response = await send(`${of(id)}/${action}`, { body });
      return { ...(await response.json()), pending: response.status === 202 };
    },
    launch: (body) => json("runs", { body }),
    agents: () => json("agents"),
    providers: () => json("providers"),
    hasToken: () => Boolean(token),
    useToken(given) {
      token = remembered("sessionStorage", "supervisor-token", given);
      source.readOnly = null;
    },
    /** Call `heard` for each piece of the stream, with whether it is news, until the stream ends or falls silent. */
    async listen(query, signal, heard) {
      const silent = new AbortController();
      const watch = () => setTimeout(() => silent.abort(), 1000 * SILENCE_SECONDS);
      let timer = watch();
      try {
        const response = await send("events", { query, signal: AbortSignal.any([signal, silent.signal]) });
        const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
        for (let piece; !(piece = await reader.read()).done; ) {
          clearTimeout(timer);
          timer = watch();
          heard(!/^id: \d+\n\n$/.test(piece.value));
        }
      } finally {
        clearTimeout(timer);
      }
    },
  };
}

const block = (name) => JSON.parse(document.getElementById(name)?.textContent ?? "null");

/** What `GET /api/runs` does, for the rows that a file holds. */
function listFrom(rows, { status, outcome, recovered, wrong, since, until, search = "", cursor, limit, ...names }) {
  const text = (row) => [row.place ?? row.id, row.agent, row.user, row.model, row.project, row.task].join(" ").toLowerCase();
  const counted = rows.filter((row) =>
    (!recovered || row.recovered) && (!wrong || row.wrong) && (!since || row.updated >= since) && (!until || row.updated < until) &&
    NAMED_BY.every((name) => !names[name] || (row[name] ?? NO_NAME) === names[name]) && text(row).includes(search.toLowerCase()));
  const among = (given, value) => !given || given.split(",").includes(value);
  const found = counted.filter((row) => among(status, row.status) && among(outcome, row.outcome));
  const countBy = (field) => counted.reduce((counts, row) => ((counts[row[field]] = (counts[row[field]] ?? 0) + 1), counts), {});
  const [start, end] = [Number(cursor ?? 0), Number(cursor ?? 0) + limit];
  return { runs: found.slice(start, end), next: found.length > end ? String(end) : null, statuses: countBy("status"), outcomes: countBy("outcome") };
}

/** The file of `supervisor scan --html`. A scan changes nothing, so its verdicts say what would have been done. */
function scanSource(report) {
  const verdicts = { stopped: "would_stop", steered: "would_steer", clean: "clean" };
  const rank = (row) => Object.keys(OUTCOMES).indexOf(row.outcome);
  const rows = report.runs
    .map((row) => ({ ...row, status: verdicts[row.status], outcome: verdicts[row.status] }))
    .sort((a, b) => rank(a) - rank(b) || b.wasted_tokens - a.wasted_tokens || b.wasted_turns - a.wasted_turns);
  let last = {};

  function views(id) {
    if (last.id !== id) last = { id, views: block(`run-${id}`) };
    if (last.views) return last.views;
    const listed = rows.some((row) => row.id === id);
    throw new Refusal(404, listed ? "it was left out to keep the report small; scan its file alone" : "the report has no such conversation");
  }

  return {
    live: false,
    readOnly: true,
    scan: report,
    runs: async (query) => listFrom(rows, query),
    async run(id, { start, limit }) {
      const { task, messages } = views(id);
      start ??= Math.max(messages.length - limit, 0);
      const row = rows.find((each) => each.id === id);
      return { ...row, task, children: [], start, length: messages.length, messages: messages.slice(start, start + limit) };
    },
    timeline: async (id) => views(id).timeline,
    evidence: async (id, number) => views(id).evidence[number],
  };
}

/** The file of `supervisor report --html`. It has a period's figures and rows, and no run's own page. */
function periodSource(period) {
  return {
    live: false,
    readOnly: true,
    period,
    figures: async () => period.figures,
    runs: async (query) => listFrom(period.runs, query),
  };
}

const source = document.getElementById("report") ? scanSource(block("report"))
  : document.getElementById("period") ? periodSource(block("period"))
  : serverSource();
