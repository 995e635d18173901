// Chooses the page by the address, and keeps the warnings current on all of them.
import { alarmPage, alarmsPage, workListPage } from "./alarms.js";
import { nowPage } from "./now.js";
import { referencePage } from "./reference.js";
import { api, fill, h, session } from "./ui.js";
import { vehiclePage, vehiclesPage } from "./vehicles.js";

const POLL_MS = 2000, PATIENCE_MS = 10_000;
// By the first word of the path: the tab that it is under, its page, and its page for one id.
const PAGES = {
  now: ["now", nowPage],
  alarms: ["alarms", alarmsPage, alarmPage],
  "work-list": ["alarms", workListPage],
  vehicles: ["vehicles", vehiclesPage, vehiclePage],
  reference: ["reference", referencePage],
};
const main = document.querySelector("main"), warnings = document.querySelector("#warnings");
let showing = 0, answered = Date.now(), asking = false;

async function show() {
  const turn = ++showing, [path, search] = location.hash.slice(2).split("?"), [name, id] = path.split("/");
  const [tab, ofAll, ofOne] = Object.hasOwn(PAGES, name) ? PAGES[name] : PAGES.now;
  const page = { id: Number(id), values: Object.fromEntries(new URLSearchParams(search)), again: show, isShown: () => turn === showing };
  main.setAttribute("aria-busy", "true");
  const content = await (id && ofOne ? ofOne : ofAll)(page).catch((failure) => [
    h("h1", {}, "This page cannot be shown"), h("p", { class: "error", role: "alert" }, failure.message),
  ]);
  if (turn !== showing) return;
  fill(main, content).removeAttribute("aria-busy");
  for (const each of document.querySelectorAll("nav a")) {
    if (each.hash === `#/${tab}`) each.setAttribute("aria-current", "page");
    else each.removeAttribute("aria-current");
  }
  document.title = `${main.querySelector("h1").textContent} - boltsight`;
  main.focus({ preventScroll: true });
}

function warn(texts) {
  // Only a change is put in, as a screen reader reads out each.
  if (warnings.textContent !== texts.join("")) fill(warnings, texts.map((text) => h("p", {}, text)));
}

session.refresh = async () => {
  const stale = "What this page shows may be out of date.";
  if (asking) return Date.now() - answered > PATIENCE_MS && warn([`The console's server does not answer. ${stale}`]);
  asking = true;
  try {
    const now = await api("now?passes=false");
    [session.user, answered] = [now.user, Date.now()];
    fill(document.querySelector("#user"), now.user);
    fill(document.querySelector("#alarm-count"), now.alarms ? now.alarms.toLocaleString("en") : null);
    warn(now.warnings);
  } catch (failure) {
    warn([`${failure.message} ${stale}`]);
  }
  asking = false;
};

addEventListener("hashchange", () => show().then(() => scrollTo(0, 0)));
setInterval(session.refresh, POLL_MS);
await session.refresh();
await show();
