// Chooses the page by the address, and keeps it and the warnings current.
//
// A page is an async function that fetches its data, and returns a function that describes it. It is called again whenever the
// server has news. What a person has ticked, typed or zoomed lives in its `state`, which outlasts that.
import { alarmPage, alarmsPage } from "./alarms.js";
import { forget, post, request, session } from "./api.js";
import { h, render } from "./dom.js";
import { nowPage } from "./now.js";
import { referencePage } from "./reference.js";
import { reportPage } from "./report.js";
import { button, error, field, textInput } from "./ui.js";
import { vehiclePage, vehiclesPage } from "./vehicles.js";
import { workListPage } from "./work_list.js";

const POLL_MS = 1000;
// After this long without an answer, the page says that it may be out of date.
const PATIENCE_MS = 10_000;
// A page is fetched this often even without news, as retention tells of nothing.
const REFRESH_MS = 60_000;
// So many pages keep their state while others are shown.
const KEPT_PAGES = 12;
// By the first word of the path: the tab that it is under, its page, and its page for one id.
const PAGES = new Map([
  ["now", ["now", nowPage]],
  ["alarms", ["alarms", alarmsPage, alarmPage]],
  ["work-list", ["alarms", workListPage]],
  ["vehicles", ["vehicles", vehiclesPage, vehiclePage]],
  ["report", ["report", reportPage]],
  ["reference", ["reference", referencePage]],
]);
const TABS = { now: "Now", alarms: "Alarms", vehicles: "Vehicles", report: "Report", reference: "Reference" };

const [nav, user, warnings, main] = ["nav", "#user", "#warnings", "main"].map((selector) => document.querySelector(selector));
const states = new Map(), login = {};
// The page that is shown. Its `view` is null until it has first loaded.
let shown = null;
let answeredAt = Date.now(), silence = null, isPolling = false;

function navigate() {
  const [path, search] = location.hash.slice(2).split("?"), [name, id] = path.split("/");
  const [tab, ofAll, ofOne] = PAGES.get(name) ?? PAGES.get("now"), state = states.get(path) ?? {};
  states.delete(path);
  states.set(path, Object.assign(state, { outcome: null }));
  if (states.size > KEPT_PAGES) states.delete(states.keys().next().value);
  const context = { id, values: Object.fromEntries(new URLSearchParams(search)), state };
  shown = { path, tab, context, page: id && ofOne ? ofOne : ofAll, view: null, turn: 0, isFilter: path === shown?.path && !id };
  main.setAttribute("aria-busy", "true");
  forget();
  return load();
}

async function load() {
  const own = shown, turn = ++own.turn, isFirst = !own.view, revision = session.now?.revision;
  const loaded = await own.page({ ...own.context, isFirst }).then((view) => ({ view, failure: null }), (failure) => ({ failure }));
  if (own !== shown || turn !== own.turn) return;
  Object.assign(own, loaded, { revision, loadedAt: Date.now() });
  main.removeAttribute("aria-busy");
  redraw();
  if (isFirst && own.view && !own.isFilter) {
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
}

function redraw() {
  redrawFrame();
  // Until a new page has loaded, the last one stays.
  if (session.isSignedOut) render(main, signInForm());
  else if (shown.view) render(main, h("div", { key: shown.path }, shown.view()));
  else if (shown.failure) render(main, h("h1", {}, "This page cannot be shown"), error(shown.failure.message));
  document.title = [main.querySelector("h1")?.textContent, "boltsight"].filter(Boolean).join(" - ");
  main.style.setProperty("--bar-height", `${main.querySelector(".bar")?.offsetHeight ?? 0}px`);
}

function redrawFrame() {
  const { now, isSignedOut } = session, isLate = Date.now() - answeredAt > PATIENCE_MS;
  const fault = silence ?? (isLate ? "The console's server does not answer." : shown.view && shown.failure?.message);
  const texts = fault ? [`${fault} What this page shows may be out of date.`] : now?.warnings ?? [];
  render(warnings, !isSignedOut && texts.map((text) => h("p", {}, text)));
  render(nav, !isSignedOut && Object.keys(TABS).filter((tab) => !now?.is_trial || tab === "reference").map(tabLink));
  render(user, !isSignedOut && now?.user && [now.user, " ", button("Sign out", signOut)]);
}

function tabLink(tab) {
  const alarms = tab === "alarms" && session.now?.alarms > 0 && h("span", { id: "alarm-count" }, session.now.alarms.toLocaleString("en"));
  return h("a", { key: tab, href: `#/${tab}`, "aria-current": tab === shown.tab && "page" }, TABS[tab], alarms && [" ", alarms]);
}

async function look() {
  try {
    Object.assign(session, { now: (await request("now?passes=false")).body, isSignedOut: false });
    if (silence) askForPicturesAgain();
    silence = null;
  } catch (failure) {
    session.isSignedOut = failure.status === 401;
    silence = failure.message;
    // A daemon that was live may be gone.
    if (session.now) session.now.daemons = [];
  }
  answeredAt = Date.now();
}

function askForPicturesAgain() {
  for (const picture of document.images) if (!picture.naturalWidth) picture.setAttribute("src", picture.getAttribute("src"));
}

async function poll() {
  if (isPolling) return Date.now() - answeredAt > PATIENCE_MS && redrawFrame();
  isPolling = true;
  try {
    await look();
    const isLoading = !shown.view && !shown.failure;
    const isStale = shown.failure || shown.revision !== session.now?.revision || Date.now() - shown.loadedAt > REFRESH_MS;
    if (silence) {
      // Whatever it shows is fetched again once the server answers.
      shown.revision = null;
      return redraw();
    }
    // A pass that is under way is no news to the other pages.
    if (isLoading || !(isStale || shown.page === nowPage)) return redrawFrame();
    if (isStale) forget();
    await load();
  } finally {
    isPolling = false;
  }
}

async function reload() {
  await look();
  forget();
  await load();
}

function signInForm() {
  async function submit(event) {
    event.preventDefault();
    login.refusal = await post("session", { name: login.name, password: login.password }).then(() => null, (failure) => failure.message);
    login.password = "";
    await reload();
  }
  return h("form", { class: "sign-in", onsubmit: submit }, h("h1", {}, "Sign in"),
    field("Name", textInput(login, "name", { required: true, autocomplete: "username", autocapitalize: "none" })),
    field("Password", textInput(login, "password", { required: true, type: "password", autocomplete: "current-password" })),
    h("button", { class: "first" }, "Sign in"), error(login.refusal));
}

async function signOut() {
  await post("session/end", {}).then(() => location.reload(), (failure) => alert(`You are still signed in. ${failure.message}`));
}

Object.assign(session, { redraw, reload, load });
look().then(() => {
  addEventListener("hashchange", navigate);
  setInterval(poll, POLL_MS);
  navigate();
});
