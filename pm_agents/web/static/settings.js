// The button that names the model, and its dialog.
import { call } from "./api.js";
import { badge, fill, h, modal } from "./report/dom.js";
import { button, field, reporting } from "./widgets.js";

const KEY_STATES = {
  typed: "The server holds the key that you typed for this address.",
  environment: "The key that pm-agents serve started with is used, for this address only.",
};

export function settingsButton(settings, defaultModel) {
  const opener = button("", open, { class: "model", "aria-haspopup": "dialog" });
  const label = () => fill(opener, "Settings ", settings.simulated ? badge("simulated", "simulated model") : badge("name", settings.model));

  function open() {
    const text = (value, attributes) => h("input", { value, spellcheck: "false", autocomplete: "off", ...attributes });
    const model = text(settings.simulated ? defaultModel : settings.model, { required: true });
    const server = text(settings.server, { type: "url" });
    const judge = text(settings.judgeModel, { placeholder: settings.simulated ? "" : settings.judge });
    const key = text(null, { type: "password", placeholder: settings.key ? "Leave empty to keep it" : "" });
    const real = h("fieldset", { disabled: settings.simulated },
      field("Model", model),
      field("Server", server, "OpenRouter, or any OpenAI-compatible address such as http://localhost:11434/v1."),
      field("API key", key, KEY_STATES[settings.key] ?? "It stays in the server's memory until pm-agents serve ends."),
      field("Judge model", judge));
    const simulated = h("input", { type: "checkbox", checked: settings.simulated, onchange: () => (real.disabled = simulated.checked) });
    const errors = h("div");
    const save = reporting(errors, async (newKey) => {
      const named = simulated.checked ? { model: "sim", judge_model: "" } : { model: model.value, judge_model: judge.value };
      settings = await call("/api/settings", { ...named, server: server.value, key: newKey });
      if (!settings.simulated) defaultModel = settings.model;
      label();
      dialog.close();
    });
    const dialog = modal("Settings", h("form", { onsubmit: (event) => (event.preventDefault(), save(key.value || null)) },
      h("label", { class: "choice" }, simulated, "Use the simulated model: no key, no cost, and made-up replies"),
      real, errors,
      h("div", { class: "toolbar" }, h("button", { class: "primary" }, "Save"), settings.key === "typed" && button("Forget the key", () => save("")))));
    dialog.classList.add("narrow");
  }

  return label();
}
