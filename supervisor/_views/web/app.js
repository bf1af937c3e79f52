// Which view is shown, and keeping it up to date.

const [main, trouble, linkState] = ["main", "#trouble", "#link"].map((selector) => document.querySelector(selector));
const rest = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
let [view, listening, updating, queued, notBefore, nudged] = [null, null, null, null, 0, false];

function tokenForm() {
  const field = h("input", { type: "password", required: true, pattern: "[ -~]+", autocomplete: "off" });
  const submit = (event) => (event.preventDefault(), source.useToken(field.value.trim()), route());
  return h(
    "form.card.sign-in",
    { submit },
    h("h1", "This server needs its token"),
    h("p", "It is the value of ", h("code", "SUPERVISOR_TOKEN"), " where the server runs. This tab keeps it until it is closed."),
    source.hasToken() && h("p.problem", { role: "alert" }, "That token was not accepted."),
    h("label", "Token", field),
    h("button.primary", { type: "submit" }, "Open the dashboard"),
  );
}

async function update() {
  const [shown, began] = [view, performance.now()];
  let fault = null;
  try {
    await shown?.update();
  } catch (error) {
    if (!(error instanceof Refusal)) console.error(error);
    fault = error;
  }
  // A view that is slow to make is made less often.
  notBefore = performance.now() + Math.max(300, 3 * (performance.now() - began));
  if (!shown || shown !== view) return;
  const passing = fault && shown.element.isConnected && ![401, 404].includes(fault.status);
  draw(trouble, passing ? fault.message : "", (said) => said && h("p", `${sentence(said)} What you see may be out of date; trying again.`));
  if (fault?.status === 401) {
    view = null;
    listen();
    main.replaceChildren(tokenForm());
    main.querySelector("input").focus();
  } else if (fault && !passing) {
    const title = fault.status === 404 ? "Not found" : "This page cannot be shown yet";
    main.replaceChildren(emptyState(title, sentence(fault.message), h("a", { href: "#/" }, "Back to the list")));
  } else if (!fault) {
    if (!shown.element.isConnected) {
      keepingFocus(() => main.replaceChildren(shown.element));
      if (!main.contains(document.activeElement) && shown.navigated) main.focus({ preventScroll: true });
      scrollTo(0, 0);
    }
    document.title = `${visible(shown.title)} · loop-supervisor`;
  }
}

/** Resolves once the view shows data that was read after this call. */
function refresh() {
  if (updating) return (queued ??= updating.then(() => ((queued = null), refresh())));
  return (updating = update().finally(() => (updating = null)));
}

async function nudge() {
  if (nudged) return;
  nudged = true;
  await updating;
  await rest(notBefore - performance.now());
  nudged = false;
  refresh();
}

/** A hidden tab does not listen, since a browser has only six connections to a server. */
async function listen() {
  listening?.abort();
  const { signal } = (listening = new AbortController());
  const say = (state) => signal.aborted || draw(linkState, state, () => state && h(`span.${state.toLowerCase()}`, state));
  say("");
  while (source.live && view && !document.hidden && !signal.aborted) {
    await source.listen(view.events, signal, () => (say("Live"), nudge())).catch(() => {});
    if (signal.aborted) return;
    say("Offline");
    nudge();
    await rest(1500);
  }
}

/** Stands in for a view until the server has said what the token may do. */
const identifying = () => ({ element: h("div"), events: {}, update: () => source.identify().then(() => route()) });

function route(event) {
  const [path, query] = location.hash.slice(1).split(/\?(.*)/s);
  const id = new URLSearchParams(`id=${/^\/runs\/(.+)/.exec(path)?.[1].replaceAll("+", "%2B") ?? ""}`).get("id");
  const section = path === "/providers" && source.live ? "Providers" : "Runs";
  view = source.readOnly === null ? identifying() : id ? runView(id) : section === "Providers" ? providersView() : runsView(new URLSearchParams(query));
  view.navigated = Boolean(event);
  const links = source.live ? { Runs: "#/", Providers: "#/providers" } : {};
  draw(document.querySelector(".top nav"), section, () =>
    Object.entries(links).map(([name, href]) => h("a", { href, "aria-current": name === section && "page", "data-key": `view ${name}` }, name)));
  refresh();
  listen();
}

function useTheme(theme) {
  if (theme) document.documentElement.dataset.theme = theme;
}

document.querySelector("#theme").addEventListener("click", () => {
  const now = document.documentElement.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  useTheme(remembered("localStorage", "supervisor-theme", now === "dark" ? "light" : "dark"));
});
useTheme(remembered("localStorage", "supervisor-theme"));
addEventListener("hashchange", route);
document.addEventListener("visibilitychange", listen);
main.append(h("p.empty.loading", "Loading…"));
route();
