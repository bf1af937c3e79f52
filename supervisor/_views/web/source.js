// Where the data comes from: the server's API, or the blocks that a report holds.

class Refusal extends Error {
  constructor(status, message) {
    super(message);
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

function serverSource() {
  let token = remembered("sessionStorage", "supervisor-token");

  async function send(path, { query = {}, body, signal } = {}) {
    const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
    const response = await fetch(`api/${path}${given.length ? "?" : ""}${new URLSearchParams(given)}`, {
      method: body ? "POST" : "GET",
      body: body && JSON.stringify(body),
      headers: { "content-type": "application/json", ...(token && { "x-supervisor-token": token }) },
      signal,
    }).catch(() => {
      throw new Refusal(0, "the server cannot be reached");
    });
    if (response.ok) return response;
    const said = await response.json().catch(() => null);
    throw new Refusal(response.status, said?.error?.message ?? `the server answered ${response.status}`);
  }

  const json = async (path, options) => (await send(path, options)).json();
  const of = (id) => `runs/${encodeURIComponent(id)}`;
  return {
    live: true,
    /** Whether the token may only read. It is null until `identify` has asked. */
    readOnly: null,
    async identify() {
      const access = await json("access").catch((error) => (error.status === 404 ? {} : Promise.reject(error)));
      source.readOnly = access.role === "reader";
    },
    send,
    json,
    of,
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
    marks: async () => (await send("marks")).blob(),
    hasToken: () => Boolean(token),
    useToken(given) {
      token = remembered("sessionStorage", "supervisor-token", given);
      source.readOnly = null;
    },
    /** Call `news` on connecting and whenever events come, until the connection ends. */
    async listen(query, signal, news) {
      const reader = (await send("events", { query, signal })).body.getReader();
      while (!(await reader.read()).done) news();
    },
  };
}

function reportSource() {
  const block = (name) => JSON.parse(document.getElementById(name)?.textContent ?? "null");
  const report = block("report");
  const order = ["stopped", "steered", "clean"];
  const rows = report.runs.toSorted((a, b) => order.indexOf(a.status) - order.indexOf(b.status) || b.wasted_tokens - a.wasted_tokens || b.wasted_turns - a.wasted_turns);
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
    report,
    async runs({ status, search, cursor, limit }) {
      const matches = (row) => `${row.agent} ${row.place} ${row.project ?? ""}`.toLowerCase().includes(search.toLowerCase());
      const found = rows.filter((row) => (!status || row.status === status) && matches(row));
      const start = Number(cursor ?? 0);
      const counts = Object.fromEntries(order.map((each) => [each, rows.filter((row) => row.status === each).length]));
      return { runs: found.slice(start, start + limit), next: found.length > start + limit ? start + limit : null, counts };
    },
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

const source = document.getElementById("report") ? reportSource() : serverSource();
