// Checking a reference, and changing its list. Changes gather here until they are saved together.
import { MapView, boltMarks, loadMap, markAt } from "./map.js";
import { api, button, count, empty, field, fill, h, link, moment, query, signedForm, table, vehicleName } from "./ui.js";

const LISTED = "#ffba46", NEW = "#46c88c", STRUCK = "#ff5460", MOST_NOTES = 200, USUAL_RADIUS = 9;
// By part and hash, so that a look at another page loses no change.
const drafts = new Map();
addEventListener("beforeunload", (event) => [...drafts.values()].some((draft) => draft.size) && event.preventDefault());

export async function referencePage({ values, again }) {
  const references = await api("references");
  const own = references.find((each) => (each.part ?? "") === (values.part ?? "")) ?? references[0];
  if (!own) return [h("h1", {}, "Reference"), empty("The config names no reference. Make one with boltsight reference, and pass it as --reference.")];
  const choice = field("Part", h("select", { onchange: (event) => (location.hash = `#/reference${query({ part: event.target.value })}`) },
    references.map((each) => h("option", { value: each.part ?? "", selected: each === own }, each.part ?? "the default"))));
  const map = await loadMap(own.part);
  // The only reference, if it is the default, also serves every part that frames name.
  if (references.length === 1 && own.part == null) map.normal = (await api("alarms?normal=true")).filter((each) => each.normal_for === "type");
  const editor = new Editor(own, map, async () => {
    await again();
    fill(document.querySelector(".done"), "Saved. A running daemon uses it from its next pass on.");
  });
  return [h("h1", {}, `Reference ${own.name}`), references.length > 1 && h("div", { class: "row" }, choice), editor.elements];
}

class Editor {
  constructor(reference, map, onSaved) {
    const key = JSON.stringify([reference.part, map.sha256]);
    // By a mark's key: its new id and, if it is added, its place; or null to strike it out.
    this.draft = drafts.get(key) ?? drafts.set(key, new Map()).get(key);
    Object.assign(this, { reference, map, onSaved, picked: h("div", { class: "panel" }), changes: h("div") });
    this.view = new MapView(reference.part, map, (mark, place) => this.pick(mark ?? (place && { ...place, radius: USUAL_RADIUS, key: `${place.x} ${place.y}` })));
    this.saving = h("div", { class: "panel" }, this.changes, signedForm({ Save: (signed) => this.save(signed) }, { withNote: false }));
    const help = reference.editable
      ? "A fastener without a solid ring is not inspected. Click one to name it or strike it out. Click a dashed ring, or anywhere, to add one."
      : "This is a scan. To edit it, make a reference from it with boltsight reference.";
    this.elements = [
      h("p", { class: "done", role: "status" }), h("p", {}, h("b", {}, `${count(map.bolts.length, "fastener")}. `), help),
      this.view.element, this.picked, this.saving, this.notWatched(), this.taught(), this.toCheck(),
    ];
    this.redraw();
  }

  get marks() {
    const listed = boltMarks(this.map, () => null).map((mark) => ({ ...mark, key: `#${mark.id}`, stored: mark.id }));
    const others = this.map.candidates.map(([what, x, y, radius]) => ({ what, x, y, radius, key: `${x} ${y}` }));
    const known = new Set(others.map((mark) => mark.key));
    const added = [...this.draft.values()].filter((change) => change && !change.stored && !known.has(change.key));
    return [...listed, ...others, ...added].map((mark) => {
      const change = this.draft.get(mark.key);
      if (change === null) return { ...mark, id: `✕ ${mark.id}`, colour: STRUCK };
      return change ? { ...mark, id: change.id, solid: true, colour: NEW } : mark.stored ? { ...mark, solid: true, colour: LISTED } : mark;
    });
  }

  redraw() {
    this.view.marks = this.marks;
    const words = ([key, change]) => (!change ? `Strike out ${key.slice(1)}` : change.stored ? `Rename ${change.stored} to ${change.id}` : `Add ${change.id}`);
    const undo = ([key]) => button("Undo", () => (this.draft.delete(key), this.redraw()));
    this.saving.hidden = !this.draft.size;
    fill(this.changes, h("h3", {}, `${count(this.draft.size, "change")} not yet saved`), table({ Change: words, " ": undo }, [...this.draft]));
  }

  pick(mark) {
    this.view.chosen = mark;
    const { names, notes } = this.map, error = h("p", { class: "error", role: "alert" });
    const name = h("input", { required: true, maxlength: 200, value: this.draft.get(mark.key)?.id ?? mark.stored ?? this.freeId() });
    const change = (to) => {
      this.draft.set(mark.key, to);
      fill(this.picked);
      this.redraw();
      this.view.canvas.focus();
    };
    const submit = (event) => {
      const id = name.value.trim(), isTaken = this.marks.some((other) => other.id === id && other.key !== mark.key);
      event.preventDefault();
      if (isTaken || !id) fill(error, id ? "Another fastener has that id." : "It takes an id.");
      else change({ ...mark, id });
    };
    const about = mark.stored
      ? [h("h3", {}, `${mark.stored}, ${names[mark.at]}`), h("p", {}, notes[mark.at])]
      : [h("h3", {}, `No fastener is listed here${mark.what ? `: ${mark.what}` : ""}`),
        mark.what !== "struck out" && h("p", {}, "Unless the reference kept its points, one that is added can only be missing or unseen.")];
    const form = h("form", { class: "row", onsubmit: submit }, field("Id", name), h("button", { class: "first" }, mark.stored ? "Rename" : "Add"),
      mark.stored && button("Strike out", () => change(null)));
    const source = `api/reference/close-up.jpg${query({ part: this.reference.part, bolt: mark.stored, sha256: this.map.sha256 })}`;
    fill(this.picked, h("div", { class: "columns" }, h("div", {}, about, this.reference.editable && form, error),
      mark.stored && h("div", { class: "pictures" }, h("figure", {}, h("img", { src: source, alt: "Its close-up" })))));
  }

  freeId() {
    const taken = new Set([...this.map.bolts, ...this.marks.map((mark) => mark.id)]);
    let number = this.map.bolts.length + 1;
    while (taken.has(`B${number}`)) number++;
    return `B${number}`;
  }

  /** A button that brings a place into view. */
  placeButton({ x, y }) {
    return button(`at ${(x / 1000).toFixed(2)} m`, () => (this.view.show({ x, y }, false), this.view.element.scrollIntoView()));
  }

  notWatched() {
    const { zones } = this.map, columns = {
      Place: ({ bounds: [left, bottom, right, top] }) => this.placeButton({ x: (left + right) / 2, y: (bottom + top) / 2 }),
      Size: ({ bounds: [left, bottom, right, top] }) => `${Math.round(right - left)} by ${Math.round(top - bottom)} mm`,
      Why: ({ name }) => (name == null ? "It spins, or the sound passes differ" : `Ignored: ${name}`),
    };
    const meaning = "No change and no unexpected bolt is reported there. The listed fasteners are still inspected.";
    return zones.length > 0 && [h("h2", {}, `${count(zones.length, "zone")} not watched`), h("p", { class: "soft" }, meaning), table(columns, zones)];
  }

  taught() {
    const { normal } = this.map, columns = {
      Place: (alarm) => this.placeButton(markAt(this.map, alarm, null, alarm.units)),
      Alarm: (alarm) => link(`alarms/${alarm.id}`, alarm.reason),
      "Seen on": (alarm) => vehicleName(alarm.vehicle, alarm.part),
      Dismissed: (alarm) => h("span", {}, moment(alarm.acted_ns), ` by ${alarm.by}`),
      Note: (alarm) => alarm.note,
    };
    const meaning = "These were dismissed, and are reported on no vehicle of this type. To take one back, reopen its alarm.";
    return normal.length > 0 && [h("h2", {}, count(normal.length, "normal change")), h("p", { class: "soft" }, meaning), table(columns, normal)];
  }

  /** The bolts that can never be ok, and the places where one may be lacking. */
  toCheck() {
    const why = (mark) => (mark.stored ? this.map.notes[mark.at] : mark.what !== "may be a bolt" && mark.what);
    const marks = this.marks.filter(why), go = (mark) => (this.view.show(mark), this.pick(mark), this.view.element.scrollIntoView());
    const columns = { Place: (mark) => button(mark.stored ?? `at ${(mark.x / 1000).toFixed(2)} m`, () => go(mark)), Why: why };
    const more = marks.length > MOST_NOTES && h("p", { class: "soft" }, `The first ${MOST_NOTES} are listed.`);
    return marks.length > 0 && [h("h2", {}, `${count(marks.length, "place")} to check`), more, table(columns, marks.slice(0, MOST_NOTES))];
  }

  async save(signed) {
    const entries = [...this.draft], kept = entries.map(([, change]) => change).filter(Boolean);
    await api(`reference/edits${query({ part: this.reference.part })}`, {
      ...signed,
      sha256: this.map.sha256,
      strike: entries.filter(([, change]) => !change).map(([key]) => key.slice(1)),
      rename: Object.fromEntries(kept.filter((each) => each.stored).map((each) => [each.stored, each.id])),
      add: Object.fromEntries(kept.filter((each) => !each.stored).map((each) => [each.id, [each.x, each.y]])),
    });
    this.draft.clear();
    await this.onSaved();
  }
}
