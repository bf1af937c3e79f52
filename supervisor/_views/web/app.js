// Which view is shown, and keeping it up to date.
//
// A view has an `element`, a `title`, and `update()`, which reads its data and draws it. `events` is the query of the
// events that call for an update. One whose data is `costly` to read is updated less often.

const [main, trouble, linkState, accessNotice] = ["main", "#trouble", "#link", "#access"].map((selector) => document.querySelector(selector));
const rest = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
/** The visit to the current address: its view, and how far the updates of that view have got. */
let visit = null;
let [listening, offline] = [null, false];
/** Where the reader was on each address that they have left. */
const placesLeft = new Map();

function showTrouble() {
  const fault = main.contains(visit.view?.element) ? visit.fault : null;
  const said = fault?.message ?? (offline && !visit.signingIn && "the server has stopped sending updates");
  const advice = fault?.status === 400 ? "" : " What you see may be out of date; trying again.";
  draw(trouble, [said, advice], () => said && h("p", sentence(said), advice));
}

function showView({ view, place, navigated }) {
  keepingFocus(() => main.replaceChildren(view.element));
  if (place?.key) main.querySelector(`[data-key="${CSS.escape(place.key)}"]`)?.focus({ preventScroll: true });
  if (navigated && !main.contains(document.activeElement)) main.focus({ preventScroll: true });
  scrollTo(0, place?.scroll ?? 0);
}

/** The view is kept meanwhile, and so is whatever has been typed in it. */
function signIn(fault) {
  visit.signingIn = true;
  listen();
  main.replaceChildren(tokenForm(fault, () => ((visit.signingIn = false), refresh(), listen())));
  main.querySelector("input").focus();
}

async function read(current) {
  if (source.readOnly === null) await source.identify();
  if (current !== visit) return;
  if (current.readOnly !== source.readOnly) {
    current.readOnly = source.readOnly;
    current.view = current.make();
    listen();
  }
  await current.view.update();
}

async function update(current) {
  if (current.signingIn) return;
  const began = performance.now();
  const fault = await read(current).then(() => null, (error) => error);
  if (current !== visit) return;
  if (fault && !(fault instanceof Refusal)) console.error(fault);
  const { view } = current;
  // A view that is slow to make is made less often.
  const [least, times] = view?.costly ? [2000, 10] : [300, 3];
  const now = performance.now();
  Object.assign(current, { fault, readAt: now, notBefore: now + Math.max(least, Math.min(times * (now - began), fault ? 0 : 30_000)) });
  main.ariaBusy = null;
  if (fault && needsToken(fault)) {
    signIn(fault);
  } else if (!fault) {
    if (!view.element.isConnected) showView(current);
    document.title = `${visible(view.title)} · loop-supervisor`;
  } else if (fault.status === 404 || !view?.element.isConnected) {
    const title = { 400: "This address is not valid", 404: "Not found" }[fault.status] ?? "This page cannot be shown yet";
    keepingFocus(() => main.replaceChildren(emptyState(title, sentence(fault.message), h("a", { href: runsLink({}), "data-key": "list" }, "Back to the list"))));
  }
  draw(accessNotice, Boolean(source.live && source.readOnly), (shown) => shown && readOnlyNotice(refresh));
  showTrouble();
}

/** Resolves once the view shows data that was read after this call, or has been left. */
function refresh() {
  const current = visit;
  if (current.updating) return (current.queued ??= current.updating.then(() => ((current.queued = null), current === visit && refresh())));
  return (current.updating = update(current).finally(() => (current.updating = null)));
}

/** Update soon. Without `news`, only the time and other people's marks can have changed. */
async function nudge(news) {
  const current = visit;
  const fresh = current.view?.costly && !current.fault && performance.now() - current.readAt < 30_000;
  if (current.nudged || (fresh && !news)) return;
  current.nudged = true;
  await current.updating;
  await rest(current.notBefore - performance.now());
  current.nudged = false;
  if (current === visit) refresh();
}

/** A hidden tab does not listen, since a browser has only six connections to a server. */
async function listen() {
  listening?.abort();
  const { signal } = (listening = new AbortController());
  const say = (state) => {
    offline = state === "Offline";
    draw(linkState, state, () => state && h(`span.${state.toLowerCase()}`, state));
    showTrouble();
  };
  say(offline && !visit.signingIn ? "Offline" : "");
  while (source.live && !visit.signingIn && !document.hidden && !signal.aborted) {
    await source.listen(visit.view?.events ?? {}, signal, (news) => (say("Live"), nudge(news))).catch(() => {});
    if (signal.aborted) return;
    // A stream that is refused for want of a token is not an outage, and the update will find that out.
    await Promise.race([refresh(), rest(500)]);
    if (signal.aborted) return;
    say("Offline");
    await rest(1500);
  }
}

/** The section of the page that the address is in, and how to make its view. */
function viewHere() {
  const { path, query } = address();
  const id = new URLSearchParams(`id=${/^\/runs\/(.+)/.exec(path)?.[1].replaceAll("+", "%2B") ?? ""}`).get("id");
  if (id && source.run) return { section: "Runs", isRun: true, make: () => runView(id) };
  if (path === "/providers" && source.live) return { section: "Providers", make: providersView };
  const listed = source.scan || path.startsWith("/runs") || query.has("show") || query.has("search");
  return listed ? { section: "Runs", make: runsView } : { section: "Overview", make: () => overviewView(query) };
}

function route(event) {
  if (main.contains(visit?.view?.element)) {
    placesLeft.set(new URL(event.oldURL).hash, { scroll: scrollY, key: document.activeElement?.dataset.key });
  }
  // Only an entry of the history that has been shown before has a state.
  const returning = history.state || (visit?.isRun && location.hash === listLink);
  history.replaceState({ shown: true }, "");
  source.dropReads?.();
  visit = { ...viewHere(), navigated: Boolean(event), place: returning ? placesLeft.get(location.hash) : null };
  const links = source.scan ? {} : { Overview: "#/", Runs: runsLink({}), ...(source.live && { Providers: "#/providers" }) };
  draw(document.querySelector(".top nav"), visit.section, (section) =>
    Object.entries(links).map(([name, href]) => h("a", { href, "aria-current": name === section && "page", "data-key": `view ${name}` }, name)));
  main.ariaBusy = "true";
  refresh();
  if (!visit.view) listen(); // It waits for the server to say who is asking, and the server may be down.
}

function useTheme(theme) {
  if (theme) document.documentElement.dataset.theme = theme;
}

document.querySelector("#theme").addEventListener("click", () => {
  const now = document.documentElement.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  useTheme(remembered("localStorage", "supervisor-theme", now === "dark" ? "light" : "dark"));
});
useTheme(remembered("localStorage", "supervisor-theme"));
history.scrollRestoration = "manual";
addEventListener("hashchange", route);
document.addEventListener("visibilitychange", listen);
main.append(h("p.empty.loading", "Loading…"));
route();
