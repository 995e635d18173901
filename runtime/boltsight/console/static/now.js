// What is going on.
import { MapView, loadMap, passMarks } from "./map.js";
import { api, badge, badges, button, count, empty, fill, h, link, moment, outcome, table, vehicleName } from "./ui.js";

const POLL_MS = 1000;

export async function nowPage(page) {
  const [daemons, parked, current, latest] = [h("div"), h("div"), h("div"), h("div")], panels = new Map();
  let listed = null, refused = null;

  async function refresh() {
    const now = await api("now"), keys = now.open_passes.map(keyOf);
    fill(daemons, now.daemons.map(daemonView));
    const events = now.parked ? await api("parked") : [];
    if (refused !== (refused = JSON.stringify(events))) fill(parked, events.length > 0 && parkedView(events));
    for (const stale of [...panels.keys()].filter((key) => !keys.includes(key))) panels.delete(stale);
    for (const pass of now.open_passes) {
      if (!panels.has(keyOf(pass))) panels.set(keyOf(pass), await passPanel(pass));
      panels.get(keyOf(pass)).update(pass);
    }
    // What has not changed stays in place, and keeps the keyboard's focus.
    if (current.dataset.keys !== keys.join()) fill(current, keys.length ? [...panels.values()].map((each) => each.element) : empty("No pass is under way."));
    current.dataset.keys = keys.join();
    if (listed !== (listed = JSON.stringify(now.latest_passes))) fill(latest, latestView(now.latest_passes));
  }

  async function poll() {
    if (!page.isShown()) return;
    // The banner tells of a server that does not answer.
    await refresh().catch(() => fill(daemons));
    setTimeout(poll, POLL_MS);
  }

  await refresh();
  setTimeout(poll, POLL_MS);
  return [h("h1", {}, "Now"), daemons, parked, h("h2", {}, "Current pass"), current, h("h2", {}, "Latest passes"), latest];
}

const keyOf = (pass) => JSON.stringify([pass.label, pass.vehicle, pass.part, pass.start_ns]);
const rate = (points) => (points >= 1e5 ? `${(points / 1e6).toFixed(1)} million` : points.toLocaleString("en"));

function daemonView(status) {
  if (!status.is_live) return null;
  const tile = (value, name) => h("li", {}, h("b", {}, value.toLocaleString("en")), name);
  const scanners = {
    Scanner: (each) => [each.topic, each.sensor].filter(Boolean).join(" ") || "unnamed",
    "Points a second": (each) => rate(each.points_per_s),
    "Last frame": (each) => `${Math.round(each.last_frame_age_s).toLocaleString("en")} s ago`,
  };
  return h("section", { "aria-label": `Daemon at ${status.input}` },
    h("ul", { class: "tiles" },
      tile(status.state, `at ${status.input.replace("tcp://", "")}`),
      tile(rate(status.scanners.reduce((sum, each) => sum + each.points_per_s, 0)), "points a second"),
      tile(status.queue_frames, `frames wait, ${Math.round((100 * status.queue_bytes) / status.queue_limit_bytes)}% of the queue`),
      tile(status.ok, "frames done"),
      tile(status.error + status.dropped + status.missed, "frames lost or refused")),
    status.scanners.length > 0 && table(scanners, status.scanners));
}

function parkedView(events) {
  const error = h("p", { class: "error", role: "alert" });
  const columns = {
    When: (each) => moment(each.time_ns),
    Event: (each) => link(`alarms/${each.alarm.id}`, `Alarm ${each.alarm.id} ${each.event}`),
    Cause: (each) => badge(each.alarm.cause),
    Vehicle: (each) => vehicleName(each.alarm.vehicle, each.alarm.part),
    State: (each) => (each.again ? "to be sent again" : each.error),
  };
  const resend = () => api("parked/resend", {}).catch((failure) => fill(error, failure.message));
  return [h("h2", {}, "Refused by the webhook's receiver"), table(columns, events), h("div", { class: "row" }, button("Send them again", resend)), error];
}

async function passPanel(first) {
  const map = await loadMap(first.part).catch(() => null), view = map && new MapView(first.part, map), told = h("p", { class: "badges" });
  const name = h("h3", {}, `${vehicleName(first.vehicle, first.part)}, pass ${first.label}`);
  function update(pass) {
    const of = map ? ` of ${map.bolts.length.toLocaleString("en")}` : "", lost = pass.frames_lost ? `, ${pass.frames_lost} lost` : "";
    fill(told, `${pass.bolts.length.toLocaleString("en")}${of} fasteners so far, in ${count(pass.frames, "frame")}${lost}. `, badges(pass.counts));
    if (view) view.marks = passMarks(map, pass);
  }
  return { element: h("section", { class: "panel" }, name, told, view?.element), update };
}

function latestView(visits) {
  const columns = {
    When: (each) => moment(each.end_ns),
    Vehicle: (each) => link(`vehicles/${each.vehicle_id}?pass=${each.id}`, vehicleName(each.vehicle, each.part)),
    Pass: (each) => each.label,
    Outcome: outcome,
    Verdicts: (each) => badges(each.counts),
  };
  return visits.length ? table(columns, visits) : empty("No pass has been stored yet.");
}
