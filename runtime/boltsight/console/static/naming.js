// Renaming a vehicle, merging two entries that are one, and retiring one.
import { actionsTable, signedForm } from "./acting.js";
import { asShown } from "./alarms.js";
import { get, post, request, session } from "./api.js";
import { h } from "./dom.js";
import { count, field, intoView, link, select, soft, textInput } from "./ui.js";

const UNDOINGS = { renamed: "Undo the renaming", merged: "Undo the merge", retired: "Undo the retiring" };

/** What a person has to know of its entry before reading on. */
export function entryNotice({ is_made_up, is_retired, merged_into }) {
  if (merged_into) return h("p", { class: "changed" }, "It was merged into ", link(`vehicles/${merged_into}`, "another vehicle"), ".");
  if (is_retired) return h("p", { class: "changed" }, "It is retired. It comes back if it passes again.");
  return is_made_up && soft("Its name is made up. A tag will replace that, or you can rename it below.");
}

export async function namingView(state, parts, alarms) {
  const [first] = parts, path = `vehicles/${first.id}`;
  if (first.name == null || first.merged_into) return () => null;
  const [namings, vehicles] = await Promise.all([get(`${path}/namings`), state.isNaming ? get("vehicles") : []]);
  const sisters = vehicles.filter((each) => each.name != null && each.name !== first.name && parts.some((part) => part.part === each.part));
  const undo = (action, listed) => async (signed) => {
    await post(`${path}/undo-naming`, { ...signed, action, listed });
    return { text: `It is no longer ${action}.` };
  };
  async function act(route, action, body, text) {
    await post(`${path}/${route}`, { ...body, listed: namings.length });
    Object.assign(state, { newName: "", other: "" });
    return { text, undo: undo(action, (await request(`${path}/namings`)).body.length) };
  }
  const rename = (signed) => act("rename", "renamed", { ...signed, name: state.newName ?? "" }, `${first.name} is now ${state.newName}.`);
  const merge = (signed) => act("merge", "merged", { ...signed, other: state.other }, `${state.other} is now a part of the past of ${first.name}.`);
  function retire(signed) {
    if (!confirm(`Close ${count(alarms.length, "alarm")}, and take ${first.name} off the list?`)) return null;
    return act("retire", "retired", { ...signed, alarms: alarms.map(asShown) }, `${first.name} is retired.`);
  }
  const standing = Object.keys(UNDOINGS).filter((action) => namings.some((each) => each.stands && each.action === action));
  const others = [["", "Choose one"], ...[...new Set(sisters.map((each) => each.name))].sort().map((name) => [name, name])];
  function toggle(event) {
    state.isNaming = event.target.open;
    session.load().then(() => intoView(event.target));
  }
  return () => [
    namings.length > 0 && [h("h2", {}, "Names"), actionsTable(namings, { "Other name": (each) => each.other_name })],
    h("details", { ontoggle: toggle }, h("summary", {}, "Rename, merge or retire"),
      soft("Tags with its old name still mean it."),
      signedForm(state, { Rename: rename }, { withNote: false, fields: field("New name", textInput(state, "newName", { required: true, maxlength: 200 })) }),
      soft("If another entry is this same vehicle: this one keeps its name and its baselines, and gets the other's passes and alarms."),
      signedForm(state, { "Merge it into this one": merge }, {
        withNote: false, fields: field("The other entry", select(others, state.other, (event) => (state.other = event.target.value), { required: true })),
      }),
      signedForm(state, { Retire: !first.is_retired && retire, ...Object.fromEntries(standing.map((action) => [UNDOINGS[action], undo(action, namings.length)])) })),
  ];
}
