// Checking a reference, and changing it. Edits gather in a draft until they are saved together.
import { actionBar, perform, signedForm } from "./acting.js";
import { get, post, query, session } from "./api.js";
import { h } from "./dom.js";
import { draftOf, editWords, limitsWords } from "./draft.js";
import { mapIn } from "./map.js";
import { USUAL_RADIUS, markAt, placeWords } from "./marks.js";
import { undoTypeForm } from "./new_type.js";
import { button, count, empty, field, filtersOf, intoView, link, moment, soft, table, textInput, tickBox, vehicleName } from "./ui.js";

const LISTED = "#ffba46", NEW = "#46c88c", STRUCK = "#ff5460";
// A list shows so many rows at first, and so many more at each press.
const LISTED_ROWS = 50;

const version = (sha256) => sha256?.slice(0, 8);

export async function referencePage({ values, state }) {
  const references = await get("references");
  const own = references.find((each) => (each.part ?? "") === (values.part ?? "")) ?? references[0];
  const none = "The config names no reference. Make one with boltsight reference, and pass it as --reference.";
  if (!own) return () => [h("h1", {}, "Reference"), empty(none)];
  const [listing, normal] = await Promise.all([get("reference/listing", { part: own.part }), get("alarms", { normal: true })]);
  // The only reference, if it is the default, also serves every part that frames name.
  const serves = (part) => part === own.part || (references.length === 1 && own.part == null);
  const taught = normal.filter((alarm) => alarm.normal_for === "type" && serves(alarm.part));
  if (state.part !== own.part) Object.assign(state, { part: own.part, picked: null, corners: null, limits: {} });
  const editor = new Editor(state, own, listing, taught);
  const parts = references.map((each) => [each.part ?? "", each.part ?? "the default"]);
  const choice = references.length > 1 && h("div", { class: "row" }, filtersOf("reference", { part: own.part }).choice("Part", "part", parts));
  return () => [h("h1", {}, `Reference ${own.name}`), choice, editor.view()];
}

class Editor {
  constructor(state, reference, listing, taught) {
    Object.assign(this, { state, reference, listing, taught, map: listing.map, draft: draftOf(reference.part) });
    this.address = (path, values) => `reference/${path}${query({ part: reference.part, ...values })}`;
  }

  view() {
    const { state, draft, reference, map } = this, marks = this.marks();
    this.mapView = mapIn(state, reference.part, { ...map, normal: this.taught, drafted: this.draftedZones() }, marks, (mark, place) => this.pick(mark, place));
    const help = reference.editable
      ? "A fastener without a solid ring is not inspected. Click one to name it, set its limits or strike it out. Click a dashed ring, or anywhere, to add one."
      : "This is a scan. To edit it, make a reference from it with boltsight reference.";
    const save = (signed) => this.save(draft.edits, signed);
    return [
      h("p", {}, h("b", {}, `${count(map.bolts.length, "fastener")}. `), help), this.versions(), this.mapView.element,
      [state.picked && h("div", { class: "panel", key: `${state.picked.key} ${this.mapView.picks}`, onshown: intoView }, this.pickedView(state.picked))],
      draft.size > 0 && [h("h2", {}, "Not yet saved"), table({ Change: editWords, " ": (edit) => button("Take back", () => this.change(() => draft.drop(edit))) }, draft.edits)],
      this.toCheck(marks), this.limits(), this.zones(), this.normalChanges(), this.log(),
      actionBar(state, state.corners && this.zoneHint(), draft.size > 0 && [h("b", {}, `${count(draft.size, "change")} not yet saved`), signedForm(state, { Save: save }, { withNote: false })]),
    ];
  }

  /** The listed fasteners, the places where one could be, and those that the draft adds elsewhere. */
  marks() {
    const { fasteners, centers, candidates } = this.listing, { places, names, notes } = this.map;
    const markOf = (center, [x, y, radius], more) => ({ key: String(center), center, x, y, radius, ...more });
    const known = [
      ...fasteners.map((was, at) => markOf(centers[at], places[at], { was, name: names[at], why: notes[at] })),
      ...candidates.map((each) => markOf(each.center, each.place, { why: each.what, former: each.former })),
    ];
    const keys = new Set(known.map((mark) => mark.key));
    const added = this.draft.edits.filter((edit) => edit.kind === "fastener" && !edit.was && !keys.has(String(edit.center)));
    return [...known, ...added.map(({ center }) => this.newMark(center))].map((mark) => {
      const edit = this.draft.find("fastener", mark.center);
      if (!edit) return mark.was ? { ...mark, id: mark.was.id, solid: true, colour: LISTED } : mark;
      return edit.now ? { ...mark, id: edit.now.id || "new", solid: true, colour: NEW } : { ...mark, id: `✕ ${edit.was.id}`, colour: STRUCK };
    });
  }

  newMark(center) {
    return { ...markAt(this.map, { center }), key: String(center), center, radius: USUAL_RADIUS };
  }

  /** Does something to the state or the draft, and shows that. */
  change(how) {
    this.state.outcome = null;
    how();
    session.redraw();
  }

  async pick(mark, place) {
    const { state } = this;
    try {
      if (state.corners) return await this.drawZone(place ?? mark);
      mark ??= this.newMark(await get(this.address("center", { right: place.x, up: place.y })));
    } catch (failure) {
      return this.change(() => Object.assign(state, { picked: null, outcome: { refusal: failure.message } }));
    }
    // The mark stays as it is now, so that the edit says what the person saw.
    const typed = { ...(this.draft.find("fastener", mark.center)?.now ?? mark.was ?? mark.former) };
    this.change(() => Object.assign(state, { picked: mark, typed }));
  }

  pickedView(mark) {
    const { state, draft } = this, { typed } = state, { center, was = null } = mark;
    const edit = (now) => this.change(() => {
      draft.put({ kind: "fastener", center, was, now });
      state.picked = null;
    });
    function submit(event) {
      event.preventDefault();
      edit({ id: (typed.id ?? "").trim(), ...limitsOf(typed) });
    }
    const unmeasured = mark.why !== "struck out" && "Unless the reference kept its points, one that is added can only be missing or unseen.";
    const about = was
      ? [h("h3", {}, `${was.id}, ${mark.name}`), h("p", {}, mark.why)]
      : [h("h3", {}, `No fastener is listed here${mark.why ? `: ${mark.why}` : ""}`), h("p", {}, unmeasured)];
    const form = h("form", { class: "row", onsubmit: submit },
      field("Id", textInput(typed, "id", { required: Boolean(was), maxlength: 200, size: 12, placeholder: !was && "the next free one" })),
      limitFields(typed, this.listing.limits), h("button", { class: "first" }, was ? "Change" : "Add"), was && button("Strike out", () => edit(null)));
    const source = was && `api/${this.address("close-up.jpg", { bolt: this.marks().find((each) => each.key === mark.key)?.was?.id, sha256: this.map.sha256 })}`;
    return h("div", { class: "columns" }, h("div", {}, about, soft(placeWords(this.map, mark)), this.reference.editable && form),
      was && h("div", { class: "pictures" }, h("figure", { class: "small" }, h("img", { src: source, alt: "Its close-up" }))));
  }

  versions() {
    const { sha256 } = this.map, daemons = (session.now?.daemons ?? []).filter((each) => each.is_live);
    function use(daemon, reference) {
      const used = daemon.references.find((each) => each.part === reference.part)?.sha256;
      const words = used === sha256 ? "uses it" : used ? `still uses version ${version(used)}` : "has no such reference";
      return h("span", { class: used !== sha256 && "changed" }, ` The daemon at ${daemon.input} ${words}.`);
    }
    return soft(`This is version ${version(sha256)}.`, daemons.length ? daemons.map((each) => use(each, this.reference)) : " No daemon uses it.");
  }

  /** Brings a place into view. */
  placeButton(thing, units, onShown = () => {}) {
    return button(placeWords(this.map, thing, units), () => {
      this.mapView.show({ ...markAt(this.map, thing, null, units), key: thing.key });
      this.mapView.element.scrollIntoView();
      onShown();
    }, { class: "place" });
  }

  /** A table that shows its first rows, and more on request. */
  longTable(name, columns, rows, keyOf) {
    const most = this.state[name] ?? LISTED_ROWS, more = () => this.change(() => (this.state[name] = most + LISTED_ROWS));
    return [table(columns, rows.slice(0, most), (row) => ({ key: keyOf?.(row) })), rows.length > most && button(`Show more of the ${rows.length.toLocaleString("en")}`, more)];
  }

  /** The fasteners that can never be ok, and the places where one may be lacking. */
  toCheck(marks) {
    const stored = new Set(this.listing.checked.map(String)), places = marks.filter((mark) => mark.why).sort((a, b) => a.x - b.x);
    const isChecked = (mark) => this.draft.find("check", mark.center)?.now ?? stored.has(mark.key);
    const tick = (mark) => (now) => this.draft.put({ kind: "check", center: mark.center, was: stored.has(mark.key), now });
    const columns = {
      Checked: this.reference.editable && ((mark) => tickBox(`Checked: ${placeWords(this.map, mark)}`, isChecked(mark), tick(mark))),
      Place: (mark) => this.placeButton(mark, undefined, () => this.pick(mark)),
      Id: (mark) => (mark.was ?? mark.former)?.id,
      Why: (mark) => mark.why,
    };
    const left = places.filter((mark) => !isChecked(mark)).length;
    return places.length > 0 && [h("h2", {}, `Places to check: ${left} of ${places.length} left`), this.longTable("shownPlaces", columns, places, (mark) => mark.key)];
  }

  limits() {
    const { state, draft } = this, was = this.listing.limits, own = this.listing.fasteners.filter((each) => (each.turn_deg ?? each.lift_mm) != null);
    const submit = (event) => this.change(() => {
      event.preventDefault();
      const { turn_deg, lift_mm } = limitsOf(state.limits);
      draft.put({ kind: "limits", was, now: { turn_deg: turn_deg ?? was.turn_deg, lift_mm: lift_mm ?? was.lift_mm } });
      state.limits = {};
    });
    return [
      h("h2", {}, "Limits"),
      h("p", {}, `Beyond these, a fastener is loose: ${limitsWords(was)}.`, own.length > 0 && ` These have their own: ${own.map((each) => `${each.id} (${limitsWords(each)})`).join(", ")}.`),
      this.reference.editable && h("form", { class: "row", "aria-label": "Limits", onsubmit: submit }, limitFields(state.limits, was), h("button", {}, "Set the limits")),
    ];
  }

  zones() {
    const { state, draft, map } = this, learnt = map.zones.filter((zone) => zone.name == null);
    const size = (thing) => markAt(map, thing).sides.map(Math.round).join(" by ") + " mm";
    const watch = (was) => button("Watch it again", () => this.change(() => draft.put({ kind: "zone", was, now: null })));
    const columns = {
      Place: (zone) => this.placeButton(zone),
      Size: size,
      Why: ({ name }) => (name == null ? "It spins, or the sound passes differ" : `Ignored: ${name}`),
      " ": (zone) => zone.name != null && this.reference.editable && watch(zone),
    };
    const begin = (event) => this.change(() => {
      event.preventDefault();
      Object.assign(state, { corners: [], picked: null });
      this.mapView.element.scrollIntoView();
    });
    const zones = [...this.listing.ignored, ...learnt];
    return [
      h("h2", {}, `${count(zones.length, "zone")} not watched`),
      soft("No change and no unexpected bolt is reported there. The listed fasteners are still inspected."),
      zones.length > 0 && this.longTable("shownZones", columns, zones),
      this.reference.editable && h("form", { class: "row", onsubmit: begin },
        field("Name of a new zone", textInput(state, "zoneName", { required: true, maxlength: 200 })), h("button", {}, "Draw it on the map")),
    ];
  }

  zoneHint() {
    const { state } = this, corner = state.corners.length ? "the opposite corner" : "one corner";
    return h("div", { class: "row" }, h("b", { class: "grow" }, `Click ${corner} of ${state.zoneName} on the map.`), button("Cancel", () => this.change(() => (state.corners = null))));
  }

  async drawZone(place) {
    const { state } = this, corners = [...state.corners, place];
    if (corners.length < 2) return this.change(() => (state.corners = corners));
    state.corners = null;
    const [{ x: left, y: bottom }, { x: right, y: top }] = corners;
    const box = await get(this.address("box", { left, bottom, right, top }));
    this.change(() => this.draft.put({ kind: "zone", was: null, now: { name: state.zoneName, ...box } }));
  }

  draftedZones() {
    return this.draft.edits.filter((edit) => edit.kind === "zone" && edit.now).map((edit) => edit.now);
  }

  normalChanges() {
    const columns = {
      Place: (alarm) => this.placeButton(alarm, alarm.units),
      Alarm: (alarm) => link(`alarms/${alarm.id}`, alarm.reason),
      "Seen on": (alarm) => vehicleName(alarm.vehicle, alarm.part),
      Dismissed: (alarm) => h("span", {}, moment(alarm.acted_ns), ` by ${alarm.by}`),
      Note: (alarm) => alarm.note,
    };
    const meaning = "These were dismissed, and are reported on no vehicle of this type. To take one back, reopen its alarm.";
    return this.taught.length > 0 && [h("h2", {}, count(this.taught.length, "normal change")), soft(meaning), table(columns, this.taught)];
  }

  log() {
    const { saved } = this.listing, undo = (each) => () => perform(this.state, (signed) => this.undo(each.edits, signed));
    const making = saved.find((each) => each.edits[0]?.kind === "type" && each.edits[0].now);
    const undoEdits = (each) => each.sha256 && each.edits[0].kind !== "type" && button("Undo these", undo(each), { disabled: this.state.isBusy });
    const columns = {
      When: (each) => moment(each.time_ns),
      Who: (each) => each.by,
      What: (each) => h("div", {}, each.edits.map((edit) => h("div", {}, editWords(edit)))),
      Version: (each) => version(each.sha256),
      " ": (each) => (each === making ? undoTypeForm(this.state, this.reference.part) : undoEdits(each)),
    };
    return saved.length > 0 && [h("h2", {}, "Who changed what"), this.longTable("shownSaves", columns, saved, (each) => each.time_ns)];
  }

  async save(edits, signed) {
    const { done, skipped } = await this.draft.save(edits, () => post(this.address("listing"), { ...signed, edits }));
    const more = this.draft.edits.some((edit) => !edits.includes(edit)) ? " Those made since are not yet saved." : "";
    return {
      text: done.length > 0 && `Saved ${count(done.length, "change")}.${more}`,
      skipped: skipped.map(({ index, reason }) => `${editWords(edits[index])}: ${reason}`),
      undo: (by) => this.undo(done, by),
    };
  }

  /** Without a name, the edits wait in the draft, whose bar asks for one. */
  async undo(edits, signed) {
    const reverse = edits.map((edit) => ({ ...edit, was: edit.now, now: edit.was }));
    if (signed.by || session.now.user) return this.save(reverse, signed);
    reverse.forEach((edit) => this.draft.put(edit));
    return null;
  }
}

/** An empty field means the limit that is shown in grey. */
function limitFields(typed, usual) {
  const number = "0*([1-9]\\d*([.,]\\d+)?|[.,]\\d*[1-9]\\d*)";
  return [
    field("Turn, in degrees", textInput(typed, "turn_deg", { size: 8, placeholder: usual.turn_deg, pattern: `off|${number}`, title: "A number over 0, or off", autocapitalize: "none" })),
    field("Lift, in mm", textInput(typed, "lift_mm", { size: 8, placeholder: usual.lift_mm, pattern: number, title: "A number over 0", inputmode: "decimal" })),
  ];
}

function limitsOf({ turn_deg, lift_mm }) {
  const number = (text) => (text === "off" ? text : Number(String(text ?? "").replace(",", ".")) || null);
  return { turn_deg: number(turn_deg), lift_mm: number(lift_mm) };
}
