// What is going on: the daemons, and each train as its vehicles in order.
import { actionBar, perform } from "./acting.js";
import { get, post, query, request, session } from "./api.js";
import { h } from "./dom.js";
import { mapIn } from "./map.js";
import { loadMap, passingMarks } from "./marks.js";
import { badge, badges, button, count, empty, link, moment, outcome, soft, table, tiles, vehicleName, visitName } from "./ui.js";

export async function nowPage({ state }) {
  const [{ body: trains }, parked] = await Promise.all([request("trains"), session.now?.parked ? get("parked") : []]);
  const passing = trains.filter((train) => train.passing.length), passed = trains.filter((train) => !train.passing.length);
  state.trains = new Map(passing.map((train) => [keyOf(train), state.trains?.get(keyOf(train)) ?? {}]));
  const maps = await Promise.all(passing.map((train) => passingMap(state.trains.get(keyOf(train)), train.passing[train.passing.length - 1])));
  return () => [
    h("h1", {}, "Now"), (session.now?.daemons ?? []).map(daemonView), parked.length > 0 && parkedView(state, parked),
    h("h2", {}, "Under way"), passing.length ? passing.map((train, at) => trainView(train, maps[at])) : empty("No pass is under way."),
    h("h2", {}, "Latest passes"), passed.length ? h("div", { class: "trains" }, passed.map((train) => trainView(train))) : empty("No pass has been stored yet."),
    actionBar(state),
  ];
}

const keyOf = (train) => JSON.stringify([train.label, train.start_ns]);
const rate = (points) => (points >= 1e5 ? `${(points / 1e6).toFixed(1)} million` : points.toLocaleString("en"));

function daemonView(status) {
  if (!status.is_live) return null;
  const scanners = {
    Scanner: (each) => [each.topic, each.sensor].filter(Boolean).join(" ") || "unnamed",
    "Points a second": (each) => rate(each.points_per_s),
    "Last frame": (each) => `${Math.round(each.last_frame_age_s).toLocaleString("en")} s ago`,
  };
  return h("section", { "aria-label": `Daemon at ${status.input}` },
    tiles([
      [status.state, `at ${status.input.replace("tcp://", "")}`],
      [rate(status.scanners.reduce((sum, each) => sum + each.points_per_s, 0)), "points a second"],
      [status.queue_frames, `frames wait, ${Math.round((100 * status.queue_bytes) / status.queue_limit_bytes)}% of the queue`],
      [status.ok, "frames done"],
      [status.error + status.dropped + status.missed, "frames lost or refused"],
    ]),
    status.scanners.length > 0 && table(scanners, status.scanners));
}

function parkedView(state, events) {
  const columns = {
    When: (each) => moment(each.time_ns),
    Event: (each) => link(`alarms/${each.alarm.id}`, `Alarm ${each.alarm.id} ${each.event}`),
    Cause: (each) => badge(each.alarm.cause),
    Vehicle: (each) => vehicleName(each.alarm.vehicle, each.alarm.part),
    State: (each) => (each.again ? "to be sent again" : each.error),
  };
  const resend = () => perform(state, () => post("parked/resend", {}).then(() => null));
  return [h("h2", {}, "Refused by the webhook's receiver"), table(columns, events), h("div", { class: "row" }, button("Send them again", resend))];
}

/** Of the vehicle that is over the scanner. */
async function passingMap(state, pass) {
  const map = await loadMap(pass.part).catch(() => null), seen = pass.verdicts.filter((verdict) => verdict !== "unexpected").length;
  const of = map ? ` of ${map.bolts.length.toLocaleString("en")}` : "", lost = pass.frames_lost ? `, ${pass.frames_lost} lost` : "";
  return [
    h("p", {}, `${vehicleName(pass.vehicle, pass.part)}: ${seen.toLocaleString("en")}${of} fasteners so far, in ${count(pass.frames, "frame")}${lost}.`),
    map && mapIn(state, pass.part, map, passingMarks(map, pass)).element,
  ];
}

function trainView(train, map) {
  const vehicles = new Set([...train.passed, ...train.passing].map((each, at) => each.vehicle ?? at));
  const hasFaults = train.label != null && train.passed.some((visit) => visit.outcome === "faults");
  const car = (each, name, state, tone) => h("li", { class: tone },
    h("div", {}, name, each.turned && h("span", { class: "soft" }, " (turned)")), h("div", { class: "soft" }, each.vehicle && each.part), state, badges(each.counts));
  const passed = (visit) => car(visit, link(`vehicles/${visit.vehicle_id}?pass=${visit.id}`, visitName(visit)), outcome(visit), visit.outcome);
  return h("section", { class: "train", key: keyOf(train) },
    h("h3", {}, train.label == null ? "Pass" : `Pass ${train.label}`, vehicles.size > 1 && `, ${count(vehicles.size, "vehicle")}`,
      hasFaults && [" ", link(`alarms${query({ pass: train.label })}`, "Its alarms")]),
    soft(moment(train.start_ns)),
    h("ol", {}, train.passed.map(passed), train.passing.map((each) => car(each, each.position && !each.part ? "a vehicle" : vehicleName(each.vehicle, each.part), h("div", {}, h("b", {}, "Under way")), "passing"))),
    map);
}
