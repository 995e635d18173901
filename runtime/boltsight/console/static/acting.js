// Doing something: who does it and why, what came of it, and taking it back.
import { session } from "./api.js";
import { h } from "./dom.js";
import { button, error, field, moment, table, textInput } from "./ui.js";

/**
 * `actions` maps each button's text to a function that gets `by` and `note`. That returns what came of it: a `text`, what was
 * `skipped`, and an `undo`, which is such a function too. Enter presses no button.
 */
export function signedForm(state, actions, { withNote = true, fields = null } = {}) {
  const press = (action) => (event) => event.target.form.reportValidity() && perform(state, action);
  const buttons = Object.entries(actions).filter(([, action]) => action)
    .map(([text, action], place) => button(text, press(action), { key: text, class: !place && "first", disabled: state.isBusy }));
  return h("form", { class: "row", onsubmit: (event) => event.preventDefault() }, fields,
    !session.now?.user && field("Your name", textInput(localStorage, "by", { required: true, size: 12, maxlength: 200, autocomplete: "name" })),
    withNote && field("Note", textInput(state, "note", { maxlength: 2000 }), { class: "grow" }), h("div", { class: "buttons" }, buttons));
}

/** It stays at the bottom of the screen, with what came of the last action. Put it last in a page. */
export function actionBar(state, ...children) {
  const { text, skipped = [], undo, refusal } = state.outcome ?? {};
  const undoButton = undo && button("Undo", () => perform(state, undo, { withNote: false }), { disabled: state.isBusy });
  return h("div", { class: "bar" },
    text && h("div", { class: "done", role: "status" }, h("span", {}, text), undoButton),
    skipped.length > 0 && h("div", { class: "error", role: "alert" }, skipped.map((reason) => h("p", {}, `Skipped: ${reason}.`))),
    refusal && error(refusal), children);
}

export async function perform(state, action, { withNote = true } = {}) {
  const note = withNote ? state.note ?? "" : "";
  state.isBusy = true;
  session.redraw();
  try {
    state.outcome = await action({ by: localStorage.by ?? "", note });
    if (state.outcome?.text && state.note === note) state.note = "";
  } catch (failure) {
    state.outcome = { refusal: failure.message };
  }
  await session.reload();
  state.isBusy = false;
  session.redraw();
}

export function actionsTable(actions, more = {}) {
  return table({ When: (each) => moment(each.time_ns), What: (each) => each.action, ...more, Who: (each) => each.by, Note: (each) => each.note }, actions);
}
