// A train's vehicle that is of no known type becomes a new one, or is marked as not ours.
import { signedForm } from "./acting.js";
import { post, query, session } from "./api.js";
import { h } from "./dom.js";
import { error, field, link, soft, textInput } from "./ui.js";

export const isOfNoKnownType = (visit) => Boolean(visit.position) && visit.part == null && visit.not_ours == null;

/** Takes back a type that was made here. */
export function undoTypeForm(state, part) {
  async function undo(signed) {
    if (!confirm(`Vehicles of the type ${part} will be of no known type again, and will not be inspected.`)) return null;
    const { set_aside } = await post(`reference/undo-type${query({ part })}`, signed);
    return { text: `The type ${part} is taken back. Its reference is kept as ${set_aside}.` };
  }
  return signedForm(state, { "Undo this type": undo }, { withNote: false });
}

export function newTypeView(state, visit) {
  const latest = session.now?.new_type, own = latest?.visit_id === visit.id ? latest : null;
  if (own?.state === "making") return h("p", { class: "panel", role: "status" }, `The type ${own.name} is being made. That may take some minutes.`);
  if (own?.state === "made") {
    const check = own.is_ours && link(`reference${query({ part: own.name })}`, "Check its reference");
    return h("div", { class: "panel" }, h("p", { role: "status" }, `The type ${own.name} is made, and holds from the next train on. `, check),
      undoTypeForm(state, own.is_ours ? own.name : `not-ours/${own.name}`));
  }
  const make = (is_ours, meaning) => async (signed) => {
    if (confirm(meaning)) await post(`passes/${visit.id}/type`, { ...signed, name: state.typeName, is_ours });
    return null;
  };
  const actions = {
    "Make it a new type": make(true, "All vehicles of its type will be held against this one, so it has to be sound."),
    "Mark it as not ours": make(false, "No vehicle of its type will be inspected."),
  };
  return h("div", { class: "panel" }, h("h3", {}, "It is of no known type"), soft("Its reference is made from the recording of this pass."),
    signedForm(state, actions, { withNote: false, fields: field("Name of its type", textInput(state, "typeName", { required: true, maxlength: 80 })) }),
    own && error(`${own.name} was not made: ${own.error}.`));
}
