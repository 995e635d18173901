// The fleet, and one vehicle with its passes. The parts that have one name are one vehicle.
import { actionBar, actionsTable, signedForm } from "./acting.js";
import { nameOf, okSince, stateOf } from "./alarm_words.js";
import { alarmsOfVehicle, asShown, filterOf } from "./alarms.js";
import { get, post, query, session } from "./api.js";
import { h } from "./dom.js";
import { mapIn } from "./map.js";
import { loadMap, passMarks, seatMarks, withAlarms } from "./marks.js";
import { entryNotice, namingView } from "./naming.js";
import { isOfNoKnownType, newTypeView } from "./new_type.js";
import { trend } from "./trend.js";
import {
  badge, badges, count, empty, error, field, filtersOf, grouped, intoView, link, moment, outcome, pager, percent, select, soft, table, visitName,
} from "./ui.js";

const PAGE_ROWS = 50;

const entryName = ({ name, part, last }) => visitName({ vehicle: name, part, position: last?.position });
const alarmsLink = (vehicle, number) => link(`alarms${query(alarmsOfVehicle(vehicle))}`, count(number, "alarm"));

export async function vehiclesPage({ values }) {
  // They come with the worst first, so a vehicle's first part has its worst cause.
  const vehicles = grouped(await get("vehicles", { retired: Boolean(values.retired) }), (each) => each.name ?? each.id);
  const ofLast = (cell) => (parts) => h("div", {}, parts.map((each) => h("div", {}, each.last && cell(each.last))));
  function alarms(parts) {
    const number = parts.reduce((sum, each) => sum + each.alarms, 0);
    return number ? h("span", {}, alarmsLink(parts[0], number), " ", badge(parts[0].worst)) : "None";
  }
  const columns = {
    Vehicle: ([first]) => link(`vehicles/${first.id}`, entryName(first)),
    Part: (parts) => h("div", {}, parts.map((each) => h("div", {}, each.part))),
    Alarms: alarms,
    "Last pass": ofLast((visit) => moment(visit.end_ns)),
    Outcome: ofLast(outcome),
    Verdicts: ofLast((visit) => badges(visit.counts)),
  };
  const list = vehicles.length ? table(columns, vehicles, ([first]) => ({ key: first.id })) : empty(values.retired ? "No vehicle is retired." : "No vehicle has passed yet.");
  const choice = filtersOf("vehicles", values).choice("State", "retired", [["", "In service"], ["1", "Retired"]]);
  return () => [h("h1", {}, count(vehicles.length, values.retired ? "retired vehicle" : "vehicle")), h("div", { class: "row" }, choice), list];
}

export async function vehiclePage({ id, values, state }) {
  const path = `vehicles/${encodeURIComponent(id)}`, parts = await get(`${path}/parts`), [first] = parts;
  const [found, alarms, rebaselines, sections] = await Promise.all([
    get(`${path}/passes`, { whole: true, limit: PAGE_ROWS + 1, offset: values.offset }),
    get("alarms", filterOf(alarmsOfVehicle(first))),
    Promise.all(parts.map(async (part) => (await get(`vehicles/${part.id}/rebaselines`)).map((each) => ({ ...each, part })))),
    values.pass ? askedPass(parts, values.pass) : parts.filter((part) => part.last).map((part) => [part, part.last]),
  ]);
  const views = await Promise.all(sections.map(([part, visit]) => {
    const own = ((state.parts ??= {})[part.id] ??= {});
    return passView(own, part, visit, alarms.filter((alarm) => alarm.vehicle_id === part.id && alarm.cause !== "doubted"));
  }));
  const naming = await namingView(state, parts, alarms);
  const ofPart = (cell) => parts.length > 1 && cell, visits = found.slice(0, PAGE_ROWS);
  const columns = {
    When: (each) => link(`${path}${query({ ...values, pass: each.id })}`, moment(each.end_ns)),
    Pass: (each) => [each.label, each.position && `, vehicle ${each.position}`],
    Part: ofPart((each) => each.part),
    Outcome: outcome,
    Verdicts: (each) => badges(each.counts),
  };
  const isShown = (visit) => sections.some(([, shown]) => shown.id === visit.id);
  const baselines = rebaselines.flat().sort((a, b) => a.time_ns - b.time_ns);
  return () => [
    h("h1", {}, entryName(first)), entryNotice(first),
    h("p", {}, first.name && first.part && `${parts.length > 1 ? "Parts" : "Part"} ${parts.map((each) => each.part).join(", ")}. `, alarmsLink(first, alarms.length)),
    views.map((view) => view()),
    sections.map(([, visit]) => isOfNoKnownType(visit) && newTypeView(state, visit)),
    !views.length && empty(values.pass ? "That pass of this vehicle is not stored, or no longer." : "No pass is stored."),
    visits.length > 0 && [h("h2", {}, "Passes"), table(columns, visits, (each) => ({ key: each.id, "aria-current": isShown(each) && "true" }))],
    pager(path, values, PAGE_ROWS, found.length > PAGE_ROWS),
    baselines.length > 0 && [h("h2", {}, "New baselines"), actionsTable(baselines, { Part: ofPart((each) => each.part.part) })],
    naming(), first.units && !first.merged_into && overhaul(state, parts, alarms, baselines),
    actionBar(state),
  ];
}

async function askedPass(parts, id) {
  const visit = await get(`passes/${encodeURIComponent(id)}/brief`).catch((failure) => (failure.status ? null : Promise.reject(failure)));
  return parts.filter((part) => part.id === visit?.vehicle_id).map((part) => [part, visit]);
}

function overhaul(state, parts, alarms, baselines) {
  const chosen = parts.find((part) => String(part.id) === state.overhauled), path = `vehicles/${(chosen ?? parts[0]).id}`;
  const closing = alarms.filter((alarm) => !chosen || alarm.vehicle_id === chosen.id), listed = baselines.filter((each) => !chosen || each.part === chosen);
  const undo = (entries) => async (signed) => {
    await post(`${path}/undo-rebaseline`, { ...signed, whole: !chosen, listed: entries });
    return { text: "It has its earlier baseline again." };
  };
  async function rebaseline(signed) {
    if (!confirm(`Close ${count(closing.length, "alarm")}, and take the next pass as sound?`)) return null;
    await post(`${path}/rebaseline`, { ...signed, whole: !chosen, alarms: closing.map(asShown) });
    return { text: `Closed ${count(closing.length, "alarm")}. Its next pass becomes its baseline.`, undo: undo(listed.length + (chosen ? 1 : parts.length)) };
  }
  function choose(event) {
    state.overhauled = event.target.value;
    session.redraw();
  }
  const fields = parts.length > 1 && field("Part", select([["", "All"], ...parts.map((each) => [each.id, each.part])], chosen?.id, choose));
  return h("details", { ontoggle: (event) => intoView(event.target) }, h("summary", {}, "After an overhaul"),
    h("p", {}, "This closes all its alarms. Its next pass becomes its baseline, whatever that shows."),
    signedForm(state, { "Give it a new baseline": rebaseline, "Undo the last one": listed.some((each) => each.stands) && undo(listed.length) }, { fields }));
}

/** The last pass has the open alarms on its map too. An earlier one is shown as it was. */
async function passView(state, part, visit, alarms) {
  const isLast = visit.id === part.last.id;
  const heading = [
    h("h2", {}, visit.label == null ? "Pass of " : `Pass ${visit.label}, `, visit.position && `vehicle ${visit.position}, `, moment(visit.end_ns), part.name && part.part && `, ${part.part}`),
    !isLast && h("p", { class: "changed" }, "This is an earlier pass. ", link(`vehicles/${part.id}`, "Show the last one")),
    outcome(visit), h("p", {}, badges(visit.counts)), coverageOf(visit, part.units),
  ];
  const [map, pass] = await Promise.all([part.units && loadMap(part.part, part.id).catch(() => null), !(visit.error || visit.not_ours) && get(`passes/${visit.id}/verdicts`)]);
  if (!map) return () => h("section", { key: part.id }, heading);
  const marks = withAlarms(pass ? passMarks(map, pass, part.units) : seatMarks(map), map, isLast ? alarms : []);
  const view = mapIn(state, part.part, map, marks, session.load), { chosen: mark, picks } = view;
  const details = mark && (await detailsOf(mark, part, visit).catch((failure) => error(failure.message)));
  return () => h("section", { key: part.id }, heading, view.element,
    [mark && h("div", { class: "panel", key: picks, "aria-live": "polite", onshown: intoView }, details)]);
}

function coverageOf({ coverage, uncompared, counts }, units) {
  if (!coverage || !counts.frames) return null;
  const gaps = uncompared.map(([start, end]) => `${start} to ${end} ${units}`).join(", ");
  return soft(`Checked: ${percent(coverage.fasteners)} of the fasteners, and ${percent(coverage.surface)} of the surface.`, gaps && ` Not compared: ${gaps}.`);
}

async function detailsOf({ id, seat, verdict, kind, thing, alarm }, part, visit) {
  const open = alarm && h("div", {}, link(`alarms/${alarm.id}`, `Alarm on ${nameOf(alarm)}`), " ", badge(alarm.cause), ` ${stateOf(alarm)}`, okSince(alarm));
  if (thing) return [h("h3", {}, thing.reason ?? (thing.label === "unknown" ? "Something" : `A ${thing.label}`), " ", badge(kind)), open];
  if (!verdict) return [h("h3", {}, id), h("p", {}, "This pass has no verdict on it."), open];
  const [finding, course] = await Promise.all([get(`passes/${visit.id}/findings/${seat}`), trend(part.id, seat)]);
  return [h("h3", {}, `${id} `, badge(finding.verdict)), h("p", {}, [finding.stretch, finding.reason].filter(Boolean).join(": ")), open, course];
}
