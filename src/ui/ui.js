// Keeps <main> as the server draws it. It changes only what differs, so that the scroll position, the
// focus and any selected text stay.

/** Milliseconds from one answer to the next question. */
const PAUSE = 250;
const PAUSE_WHEN_HIDDEN = 5000;
const PATIENCE = 5000;
const TYPING = 150;

/**
 * @param {string} id
 * @returns {HTMLElement}
 */
function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the frame has no #${id}`);
  return element;
}

const main = byId("content");

/**
 * The question that is open, or the pause after it.
 * @type {AbortController}
 */
let turn = new AbortController();
/**
 * The content that is shown, and when it last came.
 * @type {{html: string, at: Date} | null}
 */
let shown = null;
/**
 * What to do once a new page has been drawn.
 * @type {(() => void) | null}
 */
let arrive = null;

/**
 * @param {Node} node
 * @returns {string}
 */
function keyOf(node) {
  const key = node instanceof Element ? node.id || node.getAttribute("data-key") : "";
  return `${node.nodeName} ${key ?? ""}`;
}

/**
 * Makes the children of `old` like those of `fresh`.
 * @param {Node} old
 * @param {Node} fresh
 */
function patchChildren(old, fresh) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const child of old.childNodes) {
    const alike = spare.get(keyOf(child));
    if (alike) alike.push(child);
    else spare.set(keyOf(child), [child]);
  }
  const wanted = [...fresh.childNodes].map((child) => {
    const kept = spare.get(keyOf(child))?.shift();
    if (kept) patch(kept, child);
    return kept ?? child;
  });
  for (const child of [...spare.values()].flat()) child.remove();
  // A node that is moved loses its selection and focus, so the others go around the one that has them.
  const marks = [getSelection()?.anchorNode ?? null, document.activeElement];
  let next = old.firstChild;
  for (const child of wanted) {
    if (child.parentNode === old && marks.some((mark) => child.contains(mark))) next = child;
    if (child === next) next = child.nextSibling;
    else old.insertBefore(child, next);
  }
}

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old instanceof Text && fresh instanceof Text) return patchText(old, fresh.data);
  if (!(old instanceof Element && fresh instanceof Element)) return;
  if (old.id === "log" && isHeld(old, fresh)) return;
  if (old instanceof HTMLButtonElement && old.ariaLabel === fresh.ariaLabel) return;
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
}

/**
 * Replaces only the middle that differs.
 * @param {Text} old
 * @param {string} text
 */
function patchText(old, text) {
  const [before, shorter] = [old.data, Math.min(old.length, text.length)];
  let [head, tail] = [0, 0];
  while (head < shorter && before[head] === text[head]) head++;
  while (head + tail < shorter && before.at(-1 - tail) === text.at(-1 - tail)) tail++;
  old.replaceData(head, before.length - head - tail, text.slice(head, text.length - tail));
}

/**
 * Whether someone has scrolled up in the log, or selected some of it.
 * @param {Element} log
 */
function isBeingRead(log) {
  const selection = getSelection();
  const selected = selection !== null && !selection.isCollapsed && log.contains(selection.anchorNode);
  return selected || log.scrollHeight - log.scrollTop - log.clientHeight > 4;
}

/**
 * Lines that are being read are not taken away.
 * @param {Element} log
 * @param {Element} fresh
 */
function isHeld(log, fresh) {
  const [first, freshFirst] = [log, fresh].map((it) => it.firstElementChild?.getAttribute("data-key"));
  const held = !arrive && first !== undefined && first !== freshFirst && isBeingRead(log);
  document.body.classList.toggle("holding", held);
  return held;
}

/** @param {string} html */
function draw(html) {
  if (html !== shown?.html || arrive || document.body.classList.contains("holding")) {
    const log = document.getElementById("log");
    const following = !log || arrive !== null || !isBeingRead(log);
    // With no <body> first, the parser would put a leading element of the content in the head.
    patchChildren(main, new DOMParser().parseFromString(`<!doctype html><body>${html}`, "text/html").body);
    if (following) document.getElementById("log")?.scrollTo(0, 1e9);
    const heading = main.querySelector("h1 .title") ?? main.querySelector("h1");
    document.title = `${heading?.textContent ?? ""} · usher`;
  }
  shown = { html, at: new Date() };
  arrive?.();
  arrive = null;
}

/** @param {string} why Empty if all is well. */
function sayOutage(why) {
  const since = shown ? ` What you see is from ${shown.at.toLocaleTimeString([], { hourCycle: "h23" })}.` : "";
  const text = why && `${why}${since} Trying again.`;
  if (byId("outage").textContent !== text) byId("outage").textContent = text;
  document.body.classList.toggle("stale", why !== "");
  byId("pulse").className = `badge ${why ? "bad" : "good"}`;
  byId("pulse").textContent = why ? "not live" : "live";
}

/** Asks for the present page again and again, until it is called anew. */
async function follow() {
  turn.abort();
  const mine = (turn = new AbortController());
  const timer = setTimeout(() => mine === turn && (sayOutage("`usher ui` does not answer."), follow()), PATIENCE);
  try {
    const headers = { Authorization: `Bearer ${localStorage.getItem("token") ?? ""}` };
    const response = await fetch(`/content${location.pathname}${location.search}`, { headers, signal: mine.signal });
    const body = await response.text();
    if (mine !== turn) return;
    const isContent = response.headers.get("content-type")?.startsWith("text/html");
    if (isContent) draw(body);
    sayOutage(isContent ? "" : body);
    if (response.status === 401) byId("pulse").className = byId("pulse").textContent = "";
  } catch (error) {
    if (mine !== turn) return;
    sayOutage(error instanceof TypeError ? "Lost `usher ui`: it has stopped, or cannot be reached." : `${error}.`);
  } finally {
    clearTimeout(timer);
  }
  setTimeout(() => mine === turn && follow(), document.hidden ? PAUSE_WHEN_HIDDEN : PAUSE);
}

/**
 * Opens the page that the address bar names.
 * @param {number | undefined} scroll
 */
function open(scroll) {
  const target = location.hash.slice(1);
  [shown, arrive] = [null, () => {
    const input = location.pathname === "/search" ? main.querySelector("input") : null;
    (input ?? main).focus({ preventScroll: true });
    if (scroll === undefined && document.getElementById(target)) byId(target).scrollIntoView();
    else scrollTo(0, scroll ?? 0);
  }];
  main.replaceChildren();
  follow();
}

function rememberScroll() {
  if (shown) history.replaceState({ scroll: scrollY }, "");
}

/** @param {string} address */
function go(address) {
  rememberScroll();
  history.pushState(null, "", address);
  place = here();
  open(undefined);
}

/** Takes the token out of the address, so that a link that is shared never has it. */
function takeToken() {
  if (!location.hash.startsWith("#token=")) return;
  localStorage.setItem("token", location.hash.slice("#token=".length));
  history.replaceState(null, "", here());
}

/** @param {HTMLElement} button */
async function copy(button) {
  const code = button.previousElementSibling;
  if (!code) return;
  try {
    await navigator.clipboard.writeText(code.textContent ?? "");
    button.classList.add("copied");
    byId("said").textContent = "Copied";
    setTimeout(() => (button.classList.remove("copied"), byId("said").replaceChildren()), 2000);
  } catch {
    getSelection()?.selectAllChildren(code);
  }
}

const here = () => location.pathname + location.search;
let place = here();
let typing = 0;
let scrolling = 0;

addEventListener("click", (event) => {
  if (!(event.target instanceof Element)) return;
  if (event.target instanceof HTMLButtonElement) copy(event.target);
  const address = event.target.closest("a")?.getAttribute("href");
  if (address?.startsWith("#")) rememberScroll();
  if (!address?.startsWith("/") || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(address);
});

addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement)) return;
  clearTimeout(typing);
  typing = setTimeout(() => {
    if (!target.isConnected) return;
    const query = target.value ? `?${new URLSearchParams({ q: target.value })}` : "";
    history.replaceState(null, "", location.pathname + query);
    [place, arrive] = [here(), () => {}];
    follow();
  }, TYPING);
});

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target instanceof HTMLInputElement) return;
  event.preventDefault();
  const input = main.querySelector("input");
  if (input) input.focus();
  else go("/search");
});

addEventListener("popstate", ({ state }) => {
  takeToken();
  if (place !== here()) open(state?.scroll);
  else if (state) scrollTo(0, state.scroll);
  place = here();
});

addEventListener("scroll", () => {
  clearTimeout(scrolling);
  scrolling = setTimeout(rememberScroll, 200);
});

document.addEventListener("visibilitychange", follow);
history.scrollRestoration = "manual";
takeToken();
open(history.state?.scroll);
