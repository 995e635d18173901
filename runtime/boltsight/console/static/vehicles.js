// The fleet, and one vehicle with its passes.
import { MapView, loadMap, passMarks } from "./map.js";
import { trend } from "./trend.js";
import {
  actionsTable, api, badge, badges, count, empty, fill, h, link, moment, outcome, pager, percent, query, signedForm, table, vehicleName,
} from "./ui.js";

const PAGE_ROWS = 50;

export async function vehiclesPage() {
  const vehicles = await api("vehicles");
  const columns = {
    Vehicle: (each) => link(`vehicles/${each.id}`, vehicleName(each.name, each.part)),
    Part: (each) => each.part,
    Alarms: (each) => (each.alarms ? [link(`alarms?vehicle=${each.id}`, count(each.alarms, "alarm")), " ", badge(each.worst)] : "None"),
    "Last pass": (each) => each.last && moment(each.last.end_ns),
    Outcome: (each) => each.last && outcome(each.last),
    Verdicts: (each) => each.last && badges(each.last.counts),
  };
  const none = "No vehicle has passed yet. One is enrolled by its first pass that has the header key vehicle.";
  return [h("h1", {}, count(vehicles.length, "vehicle")), vehicles.length ? table(columns, vehicles) : empty(none)];
}

export async function vehiclePage({ id, values, again }) {
  const [vehicle, found, rebaselines] = await Promise.all([
    api(`vehicles/${id}`), api(`vehicles/${id}/passes${query({ limit: PAGE_ROWS + 1, offset: values.offset })}`), api(`vehicles/${id}/rebaselines`),
  ]);
  const visits = found.slice(0, PAGE_ROWS), shown = visits.find((each) => String(each.id) === values.pass) ?? visits[0];
  const columns = {
    When: (each) => link(`vehicles/${id}${query({ ...values, pass: each.id })}`, moment(each.end_ns)),
    Pass: (each) => each.label,
    Outcome: outcome,
    Verdicts: (each) => badges(each.counts),
  };
  async function rebaseline(signed) {
    if (!confirm(`Close ${count(vehicle.alarms, "alarm")}, and take the next pass as sound?`)) return;
    await api(`vehicles/${id}/rebaseline`, signed);
    await again();
  }
  const undo = (signed) => api(`vehicles/${id}/undo-rebaseline`, signed).then(again);
  const undoing = rebaselines.some((each) => each.stands) ? { "Undo the last one": undo } : {};
  return [
    h("h1", {}, vehicleName(vehicle.name, vehicle.part)),
    h("p", {}, vehicle.name && vehicle.part && `Part ${vehicle.part}. `, link(`alarms?vehicle=${id}`, count(vehicle.alarms, "alarm"))),
    shown ? [await passView(vehicle, shown), h("h2", {}, "Passes"), table(columns, visits, (each) => ({ "aria-current": each === shown && "true" }))] : empty("No pass is stored."),
    pager(`vehicles/${id}`, { offset: values.offset }, visits.length, PAGE_ROWS, found.length > PAGE_ROWS),
    rebaselines.length > 0 && [h("h2", {}, "New baselines"), actionsTable(rebaselines)],
    h("details", {}, h("summary", {}, "After an overhaul"),
      h("p", {}, "This closes all its alarms. Its next pass becomes its baseline, whatever that shows."),
      signedForm({ "Give it a new baseline": rebaseline, ...undoing })),
  ];
}

async function passView(vehicle, visit) {
  const heading = [h("h2", {}, visit.label == null ? "Pass of " : `Pass ${visit.label}, `, moment(visit.end_ns)), outcome(visit), h("p", {}, badges(visit.counts)), coverageOf(visit, vehicle.units)];
  if (visit.error) return heading;
  const [map, pass] = await Promise.all([loadMap(vehicle.part, vehicle.id), api(`passes/${visit.id}/verdicts`)]);
  const details = h("div", { class: "panel", "aria-live": "polite" });
  const view = new MapView(vehicle.part, map, async (mark) => {
    const content = mark && (await detailsOf(mark, vehicle, visit, pass).catch((failure) => h("p", { class: "error" }, failure.message)));
    if (view.chosen === mark) fill(details, content);
  });
  view.marks = passMarks(map, pass, vehicle.units);
  return [heading, view.element, details];
}

function coverageOf({ coverage, uncompared, counts }, units) {
  if (!coverage || !counts.frames) return null;
  const gaps = uncompared.map(([start, end]) => `${start} to ${end} ${units}`).join(", ");
  return h("p", { class: "soft" }, `Checked: ${percent(coverage.fasteners)} of the fasteners, and ${percent(coverage.surface)} of the surface.`, gaps && ` Not compared: ${gaps}.`);
}

async function detailsOf(mark, vehicle, visit, pass) {
  if (mark.thing) return h("h3", {}, mark.thing.reason ?? `${mark.thing.label === "unknown" ? "Something" : `A ${mark.thing.label}`} `, badge(mark.kind));
  const seat = pass.seat_ids[pass.bolts.indexOf(mark.id)];
  if (seat === undefined) return [h("h3", {}, mark.id), h("p", {}, "The reference did not list it at that time.")];
  const [finding, course] = await Promise.all([api(`passes/${visit.id}/findings/${seat}`), trend(vehicle.id, seat)]);
  return [h("h3", {}, `${mark.id} `, badge(finding.verdict)), h("p", {}, [finding.stretch, finding.reason].filter(Boolean).join(": ")), course];
}
