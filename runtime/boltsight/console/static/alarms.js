// What needs a person: the list, one alarm, and the list on paper.
import { MapView, boltMarks, loadMap, markAt } from "./map.js";
import { trend } from "./trend.js";
import {
  actionsTable, api, badge, button, count, empty, facts, field, fill, h, link, moment, pager, query, request, signedForm, table, vehicleName,
} from "./ui.js";

const PAGE_ROWS = 100;
const ACTIONS = { Acknowledge: "acknowledge", "Accept the repair": "accept", "Accept as it is": "accept-as-is", "Dismiss as false": "dismiss" };
const REPAIRS = { awaited: "; the next pass checks the repair", measured: "; repair measured" };
const NORMAL_FOR = { type: "; normal on all vehicles of the type", vehicle: "; normal on this vehicle" };

const isChange = (alarm) => alarm.seat_id == null && alarm.cause !== "doubted";
const filterOf = (values) => ({ vehicle_id: values.vehicle, closed: Boolean(values.closed) });
const nameOf = (alarm) => alarm.bolt ?? ({ unexpected: "a bolt", doubted: "the whole pass" }[alarm.cause] ?? "a change");
const stateOf = (alarm) => {
  const done = `${alarm.action}${alarm.by ? ` by ${alarm.by}` : ""}${REPAIRS[alarm.repair] ?? ""}${NORMAL_FOR[alarm.normal_for] ?? ""}`;
  if (alarm.state !== "open") return done;
  return alarm.action === "not repaired" ? "open again: not repaired" : "open";
};

function placeOf(alarm) {
  const numbers = alarm.center.map((value) => value.toFixed(alarm.units === "m" ? 3 : 0)).join(", ");
  return [alarm.stretch, `${numbers} ${alarm.units}`].filter(Boolean).join(": ");
}

function actionForm(alarmsOf, then, actions = ACTIONS) {
  const deed = (action) => async (signed) => {
    const alarms = alarmsOf(), changes = alarms.filter(isChange).length;
    const question = `This makes ${count(changes, "change")} normal on ALL vehicles of the type. The same thing at that place will not be reported again. Dismiss?`;
    if (action === "dismiss" && changes && !confirm(question)) return;
    for (const { id } of alarms) await api(`alarms/${id}/${action}`, signed);
    await then();
  };
  return signedForm(Object.fromEntries(Object.entries(actions).map(([text, action]) => [text, deed(action)])));
}

export async function alarmsPage({ values, again }) {
  const [reply, vehicles] = await Promise.all([
    request(`alarms${query({ ...filterOf(values), limit: PAGE_ROWS, offset: values.offset })}`), api("vehicles"),
  ]);
  const alarms = await reply.json(), total = Number(reply.headers.get("X-Total-Count")), boxes = new Map();
  const ticked = () => alarms.filter((alarm) => boxes.get(alarm.id)?.checked);
  const chosen = h("b"), bar = h("div", { class: "panel", hidden: true }, chosen, actionForm(ticked, again));
  const recount = () => ((bar.hidden = !ticked().length), fill(chosen, `${count(ticked().length, "alarm")} ticked`));
  const tick = (alarm) => boxes.set(alarm.id, h("input", { type: "checkbox", "aria-label": `Tick alarm ${alarm.id}`, onchange: recount })).get(alarm.id);
  const tickAll = () => {
    const wanted = ticked().length < boxes.size;
    boxes.forEach((box) => (box.checked = wanted));
    recount();
  };
  const columns = {
    ...(values.closed ? {} : { Tick: tick }),
    Cause: (each) => badge(each.cause),
    Vehicle: (each) => vehicleName(each.vehicle, each.part),
    Fastener: (each) => link(`alarms/${each.id}`, nameOf(each)),
    Why: (each) => each.reason,
    Where: placeOf,
    Since: (each) => moment(each.first_ns),
    State: stateOf,
  };
  const none = vehicles.length ? `No alarm is ${values.closed ? "closed" : "open"}.` : "No pass has been stored yet, so nothing is known.";
  return [
    h("h1", {}, `${count(total, values.closed ? "closed alarm" : "alarm")}`),
    h("div", { class: "row" }, filters(values, vehicles), !values.closed && total > 1 && button("Tick all shown", tickAll),
      h("a", { class: "button", href: `#/work-list${query({ vehicle: values.vehicle })}` }, "Work list"),
      h("a", { class: "button", href: `api/alarms.csv${query(filterOf(values))}` }, "CSV")),
    bar,
    alarms.length ? table(columns, alarms) : empty(total ? "There are no more." : none),
    pager("alarms", values, alarms.length, PAGE_ROWS, Number(values.offset ?? 0) + alarms.length < total),
  ];
}

function filters(values, vehicles) {
  const choice = (text, key, options) => field(text, h("select",
    { id: `choose-${key}`, onchange: (event) => (location.hash = `#/alarms${query({ ...values, offset: null, [key]: event.target.value })}`) },
    options.map(([value, name]) => h("option", { value, selected: String(value) === values[key] }, name))));
  const named = vehicles.map((each) => [each.id, [each.name, each.part].filter(Boolean).join(", ") || vehicleName()]);
  named.sort((a, b) => a[1].localeCompare(b[1], undefined, { numeric: true }));
  return [choice("Vehicle", "vehicle", [["", "All"], ...named]), choice("State", "closed", [["", "Not closed"], ["1", "Closed"]])];
}

export async function alarmPage({ id, again }) {
  const { alarm, actions, pictures } = await api(`alarms/${id}`), isBolt = alarm.seat_id != null;
  const [map, course] = await Promise.all([loadMap(alarm.part, alarm.vehicle_id).catch(() => null), isBolt && trend(alarm.vehicle_id, alarm.seat_id)]);
  const picture = (side, caption) => h("figure", {},
    pictures.includes(side) ? h("img", { src: `api/alarms/${id}/${side}.jpg?${alarm.last_ns}`, alt: `Close-up ${side}` }) : empty("Not seen"),
    h("figcaption", {}, caption));
  const pass = (label, ns) => [label != null && `pass ${label}, `, moment(ns)];
  const isClosed = alarm.state === "closed";
  return [
    h("h1", {}, `${vehicleName(alarm.vehicle, alarm.part)}, ${nameOf(alarm)} `, badge(alarm.cause)),
    h("div", { class: "columns" },
      facts({
        Why: alarm.reason, State: stateOf(alarm), Where: placeOf(alarm),
        Vehicle: link(`vehicles/${alarm.vehicle_id}`, vehicleName(alarm.vehicle, alarm.part)), Part: alarm.part,
        "First seen": pass(alarm.first_pass, alarm.first_ns), "Last seen": pass(alarm.last_pass, alarm.last_ns), Alarm: alarm.id,
      }),
      h("div", { class: "pictures" }, picture("before", "Before"), picture("after", "After"))),
    h("div", { class: "panel" }, actionForm(() => [alarm], again, isClosed ? { Reopen: "reopen" } : ACTIONS), h("p", { class: "soft" }, meaningOf(alarm))),
    actions.length > 0 && [h("h2", {}, "What was done"), actionsTable(actions)],
    map && [h("h2", {}, "Where it is"), whereItIs(alarm, map)],
    isBolt && [h("h2", {}, "Trend"), course],
  ];
}

function meaningOf(alarm) {
  if (alarm.state === "closed") return "Reopening undoes what closed it.";
  if (alarm.cause === "doubted") return "It closes by itself after a pass that is not in doubt. After an overhaul, give the vehicle a new baseline.";
  if (isChange(alarm)) {
    return "The next pass checks a repair. Accepting it as it is makes it normal on this vehicle, for as long as it stays. "
      + "Dismissing makes it normal on all vehicles of the type, so do not dismiss a stone or a lost cover.";
  }
  const asItIs = "Accepting it as it is needs a note, and makes its next state its baseline unchecked.";
  if (alarm.cause === "overdue") return `Accepting or dismissing keeps its baseline. ${asItIs}`;
  return `The next pass checks a repair, and makes that state its baseline. ${asItIs} Dismissing keeps its baseline.`;
}

function whereItIs(alarm, map) {
  const view = new MapView(alarm.part, map), bolts = boltMarks(map, (id) => (id === alarm.bolt ? alarm.cause : null));
  const listed = bolts.find((mark) => mark.kind), own = listed ?? markAt(map, alarm, alarm.cause, alarm.units);
  view.marks = listed ? bolts : [...bolts, own];
  view.show(own);
  return view.element;
}

export async function workListPage({ values }) {
  const alarms = await api(`alarms${query({ vehicle_id: values.vehicle })}`);
  const columns = {
    Alarm: (each) => each.id,
    Cause: (each) => badge(each.cause),
    Fastener: nameOf,
    Where: placeOf,
    Why: (each) => [each.reason, each.note && h("div", { class: "soft" }, `${each.by}: ${each.note}`)].filter(Boolean),
    "Done by, date": () => null,
  };
  const section = (own) => [h("h2", {}, [own[0].vehicle, own[0].part].filter(Boolean).join(", ") || vehicleName()), table(columns, own)];
  return [
    h("h1", {}, "Work list"),
    h("p", { class: "soft" }, `${count(alarms.length, "alarm")}, as of `, moment(Date.now() * 1e6)),
    h("div", { class: "row" }, button("Print", () => print(), { class: "first" })),
    alarms.length ? [...Map.groupBy(alarms, (each) => each.vehicle_id).values()].map(section) : empty("No alarm is open."),
  ];
}
